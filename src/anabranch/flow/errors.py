"""Errors in users' code, told with the step, the record and their own traceback."""

import pickle
import reprlib
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from anabranch.model.errors import InputError, RunError

_OWN_CODE = str(Path(__file__).parents[1])


@contextmanager
def user_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        raise user_error(failure, error) from None


def user_error(failure: str, error: BaseException) -> BaseException:
    if isinstance(error, InputError | RunError | KeyboardInterrupt):
        return error
    return RunError(f"{failure}:\n{users_traceback(error)}")


def show(record: object) -> str:
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 400
    shown.maxlist = shown.maxtuple = shown.maxdict = shown.maxset = 20
    return shown.repr(record)


def users_traceback(error: BaseException) -> str:
    """The traceback from the first frame of the user's own code."""
    frames = error.__traceback__
    while frames and (
        frames.tb_frame.f_code.co_filename.startswith((_OWN_CODE, "<frozen "))
        or frames.tb_frame.f_globals.get("__name__") == "contextlib"
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def pickled(value: object) -> bytes:
    """By value too, for classes that have no importable name, such as those of a notebook."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        import cloudpickle

        return bytes(cloudpickle.dumps(value))


def pickled_records(operator: str, records: Sequence[Any]) -> bytes:
    try:
        return pickled(records)
    except Exception as error:
        for index in range(len(records)) if len(records) > 1 else ():
            pickled_records(operator, records[index : index + 1])
        raise RunError(
            f"step {operator!r} emitted the record {show(records[0])}, which cannot be sent to "
            f"another process: {error}. Emit plain data, or fuse the next step."
        ) from None
