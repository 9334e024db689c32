"""Records and state as bytes. They are pickled, so tuples and users' classes stay as they are."""

import pickle
from collections.abc import Sequence
from typing import Any

from anabranch.flow.errors import show
from anabranch.model.errors import RunError


def pickled(value: object) -> bytes:
    """Falls back on cloudpickle for classes with no importable name, such as a notebook's."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        import cloudpickle

        return bytes(cloudpickle.dumps(value))


def pickled_records(operator: str, records: Sequence[Any]) -> bytes:
    try:
        return pickled(records)
    except Exception as error:
        # Try each record alone, so that the error names the one that fails.
        for index in range(len(records)) if len(records) > 1 else ():
            pickled_records(operator, records[index : index + 1])
        raise RunError(
            f"step {operator!r} emitted the record {show(records[0])}, which cannot be sent to "
            f"another process: {error}. Emit plain data, or fuse the next step."
        ) from None
