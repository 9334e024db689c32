"""Load traces: rows of a time and a rate, or of a rate for each source, or a log of events."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise

from anabranch.formats.parsing.text import PathLike
from anabranch.formats.trace_rows import TraceRows, rows_of_file, rows_of_pairs
from anabranch.model.errors import InputError, counted, listing, suggest
from anabranch.model.trace import Trace

Pairs = Iterable[tuple[float, float]]
TraceSource = PathLike | Pairs | Mapping[str, Pairs]

_MIN_EVENTS = 20
_MAX_BINS = 10_000_000


def load_trace(source: PathLike | Pairs) -> Trace:
    """Read one rate from a table, or from `(seconds, records per second)` pairs."""
    return load_traces(source, {"rate": 1.0})["rate"]


def load_traces(
    source: TraceSource,
    shares: Mapping[str, float],
    *,
    events: bool = False,
    peak: float | None = None,
    seconds: float | None = None,
) -> dict[str, Trace]:
    """A trace for each source in `shares`. A single column of rates is split by those shares.

    All are scaled alike, so that their total reaches `peak` and they last `seconds`.
    """
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"the duration is {seconds:g} s. Give a time above 0.")
    if isinstance(source, Mapping):
        _check_sources("trace", list(source), shares)
        traces = {
            name: _rates(rows_of_pairs(source[name], f"trace[{name!r}]"), 0, 1) for name in shares
        }
    else:
        is_file = isinstance(source, str | os.PathLike)
        rows = rows_of_file(source) if is_file else rows_of_pairs(source, "trace")  # type: ignore[arg-type]
        traces = _by_source(rows, shares, events, seconds)
    highest = _peak_of_total(list(traces.values()))
    if peak and not highest:
        raise InputError("the trace is zero throughout, so it cannot be scaled to a peak.")
    stretch = seconds / max(trace.seconds for trace in traces.values()) if seconds else 1
    return {
        name: one.scaled(peak / highest if peak else 1, stretch) for name, one in traces.items()
    }


def _by_source(
    rows: TraceRows, shares: Mapping[str, float], events: bool, seconds: float | None
) -> dict[str, Trace]:
    by_lower_case = {name.lower(): name for name in shares}
    columns = [c if c in shares else by_lower_case.get(c.lower(), c) for c in rows.columns]
    width = max(len(columns), len(rows.rows[0].values) if rows.rows else 1)
    if events:
        total = _counted_events(rows, seconds)
    elif shares.keys() & columns:
        has_all = shares.keys() <= set(columns)
        _check_sources(
            rows.name, [name for name in columns if name in shares or not has_all], shares
        )
        return {name: _rates(rows, columns.index(name), width) for name in shares}
    elif named := [i for i, column in enumerate(columns) if column.lower() in ("rate", "value")]:
        total = _rates(rows, named[0], width)
    elif width != 1 and _looks_like_events(rows):
        warnings.warn(f"{rows.name} is read as a log, with one record for each row.", stacklevel=4)
        total = _counted_events(rows, seconds)
    elif len(columns) > 1:
        raise InputError(
            f"{rows.name}: none of the columns {listing(columns)} is called "
            f"{' or '.join(map(repr, dict.fromkeys(['rate', *shares])))}. Rename the one that "
            "holds the load; or, if each row is one record, simulate with --events."
        )
    else:
        if columns and _looks_like_events(rows):
            hint = "If each row is one record, simulate with --events."
            warnings.warn(f"{rows.name}: {columns[0]!r} is read as a rate. {hint}", stacklevel=4)
        total = _rates(rows, 0, 1)
    return {name: total.scaled(share) for name, share in shares.items()}


def _check_sources(place: str, names: list[str], sources: Mapping[str, float]) -> None:
    for name, count in Counter(names).items():
        if name not in sources:
            raise InputError(f"{place}: {name!r} is not a source. {suggest(name, sources)}")
        if count > 1:
            raise InputError(f"{place}: {name!r} has {count} columns. Give it one.")
    if missing := [name for name in sources if name not in names]:
        raise InputError(
            f"{place}: it has no rates for {listing(missing)}. Give every source its own."
        )


def _rates(rows: TraceRows, column: int, width: int) -> Trace:
    for row in rows.rows:
        if len(row.values) != width:
            wanted = "two: time,rate" if width == 1 else f"{width + 1}, as in the header"
            raise InputError(
                f"{row.place}: the row has {counted(len(row.values) + 1, 'value')}. Write {wanted}."
            )
    period_seconds = rows.period_seconds(column)
    rates = tuple(rows.rate(row, column) / period_seconds for row in rows.rows)
    for earlier, row in pairwise(rows.rows):
        if row.time <= earlier.time:
            raise InputError(
                f"{row.place}: the time {row.time_text!r} is not after the row before. Sort the "
                "rows by time, and give each time once."
            )
    if len(rates) < 2:
        raise InputError(
            f"{rows.name}: a trace needs at least two 'time,rate' rows, since the last one ends "
            f"it; this has {len(rates)}."
        )
    return Trace(tuple(row.time - rows.rows[0].time for row in rows.rows), rates)


def _looks_like_events(rows: TraceRows) -> bool:
    """Rates are sampled at regular times, whereas events have irregular or repeated times."""
    gaps = Counter(round(later.time - row.time, 6) for row, later in pairwise(rows.rows))
    is_irregular = len(gaps) > gaps.total() / 2 or gaps[0] > gaps.total() / 10
    return len(rows.rows) >= _MIN_EVENTS and is_irregular


def _counted_events(rows: TraceRows, seconds: float | None) -> Trace:
    """Turn events into rates, by counting them in bins that last about a second when replayed."""
    times = sorted(row.time for row in rows.rows)
    if len(times) < 2 or times[0] == times[-1]:
        raise InputError(f"{rows.name}: a log needs events at two different times at least.")
    span = times[-1] - times[0]
    bins = min(math.ceil(seconds) if seconds else int(span) + 1, _MAX_BINS)
    width = span / bins if seconds or bins == _MAX_BINS else 1.0
    counts = Counter(min(int((time - times[0]) / width), bins - 1) for time in times)
    # Keep only the bins with events and those just after them, since most may be empty.
    edges = sorted({edge for index in counts for edge in (index, index + 1)})
    return Trace(tuple(edge * width for edge in edges), tuple(counts[e] / width for e in edges))


def _peak_of_total(traces: list[Trace]) -> float:
    times = sorted({time for trace in traces for time in trace.times})
    if all(len(trace.times) == len(times) for trace in traces):
        return max(map(sum, zip(*(trace.rates[:-1] for trace in traces), strict=True)))
    return max(sum(trace.mean(*span) for trace in traces) for span in pairwise(times))
