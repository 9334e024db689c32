"""Makes an emitted record independent of the code that emitted it.

Records are sent in batches, some time after they were emitted. A step that keeps the object and
changes it, as a running total or a reused buffer does, would change the earlier records too.
"""

import copy
import datetime as dt
from decimal import Decimal
from enum import Enum
from typing import Any

IMMUTABLE = frozenset(
    {str, bytes, int, float, bool, complex, type(None), Decimal, dt.datetime, dt.date, dt.timedelta}
)
all_immutable = IMMUTABLE.issuperset
# How deep plain containers are followed. Below that `deepcopy` takes over, which handles cycles.
_MOST_DEPTH = 20


def detached(value: Any, given: Any = None, depth: int = 0) -> Any:
    """The value as it is now. `given` is the input of a `map`, which is not worth a deep copy."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict and all_immutable(map(type, value.values())):
        return value.copy()
    if (kind is tuple or kind is list) and all_immutable(map(type, value)):
        return value[:]
    if depth < _MOST_DEPTH and kind is dict:
        return {key: detached(item, given, depth + 1) for key, item in value.items()}
    if depth < _MOST_DEPTH and (kind is tuple or kind is list):
        return kind([detached(item, given, depth + 1) for item in value])
    if value is given or isinstance(value, Enum):
        return value
    if isinstance(value, tuple) and all_immutable(map(type, value)):
        return value
    fields = getattr(kind, "__dataclass_fields__", None)
    if fields and all_immutable(type(getattr(value, name, None)) for name in fields):
        return value if value.__dataclass_params__.frozen else copy.copy(value)
    try:
        return copy.deepcopy(value, {id(given): given})
    except Exception:  # A lock or a connection, on its way to a fused step.
        return value


def may_reuse_records(reader: object) -> bool:
    """Our own readers make each record anew, so only users' readers pay for copies."""
    return not type(reader).__module__.startswith("anabranch.")
