"""From a log's rows to its distinct pairs, with their weights and times."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.data.events import Events
from twinrec.data.interactions import NO_TIME, Interactions, Timeline
from twinrec.errors import TwinrecError

_LIGHTEST = 2.0**-20  # However old or small, a pair stays an edge.
_AMBIGUOUS = (
    "its dates could be day-first or month-first; "
    "pass --time-format day-first or --time-format month-first"
)


def distinct_pairs(events: Events) -> Interactions:
    """Use up `events`: its arrays are freed on the way, to keep the peak of memory low."""
    if not events.keep.any():
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in events.report.skipped.items())
        raise TwinrecError(
            f"{events.report.source} has no usable row" + (reasons and f" (skipped: {reasons})")
        )
    keep = slice(None) if events.keep.all() else events.keep
    times = _times(events, keep)
    amounts = None if events.amounts is None else events.amounts[keep]
    keys = np.left_shift(events.users[keep], 32, dtype=np.int64)
    keys |= events.items[keep]
    del events.users, events.items

    # Sorting in place is several times as fast as finding the order, when nothing else needs it.
    if times is None and amounts is None:
        keys.sort()
    else:
        order = keys.argsort()
        keys = keys[order]
    is_first = np.append(True, keys[1:] != keys[:-1])
    items = keys.astype(np.int32)[is_first]
    shape = len(events.user_ids), len(events.item_ids)
    starts = np.searchsorted(keys, np.arange(shape[0] + 1, dtype=np.int64) << 32)
    starts -= np.searchsorted(np.flatnonzero(~is_first), starts)
    del keys

    weights = np.ones(len(items), np.float32)
    timeline = None
    if amounts is not None:
        totals = np.add.reduceat(amounts[order], np.flatnonzero(is_first))
        weights[:] = np.log2(1 + totals)
    if times is not None:
        firsts, times = np.flatnonzero(is_first), times[order]
        rows = np.minimum.reduceat(order, firsts).astype(np.int32)
        timeline = Timeline(np.minimum.reduceat(times, firsts), rows)
        if half_life := events.reading.half_life_seconds:
            weights *= _fade(np.maximum.reduceat(times, firsts), half_life)

    weights = weights.clip(_LIGHTEST, out=weights)
    matrix = sparse.csr_array((weights, items, starts.astype(np.int32)), shape)
    data = Interactions(events.user_ids, events.item_ids, matrix, timeline, events.report)
    if events.reading.half_life:
        data.require_timeline("--half-life")
    return data


def k_core(data: Interactions, min_user: int, min_item: int) -> Interactions:
    """Drop light users and items, again and again until none is left."""
    before = data.matrix.nnz
    while min_user > 1 or min_item > 1:
        per_user, items = np.diff(data.matrix.indptr), data.matrix.indices
        keep = np.repeat(per_user >= min_user, per_user) & (np.bincount(items) >= min_item)[items]
        if keep.all():
            break
        if not keep.any():
            raise TwinrecError(
                f"--min-user {min_user} and --min-item {min_item} leave no pair; lower them"
            )
        data = data.select(keep)
    if dropped := before - data.matrix.nnz:
        data.report.notes.append(f"--min-user and --min-item dropped {dropped:,} pairs")
    return data


def _times(events: Events, keep: slice | NDArray[np.bool_]) -> NDArray[np.int64] | None:
    """Each kept row's time. A fault in the column is an error only once times are needed."""
    report = events.report
    if "time" not in report.columns:
        return None
    try:
        times, *others = (
            each.fill_null(NO_TIME).to_numpy()[keep] for each in events.times.readings()
        )
    except TwinrecError as problem:
        report.time_problem = str(problem)
        return None
    finally:
        del events.times
    if others:
        order = np.argsort(times)
        same_order = np.array_equal(*(np.sign(np.diff(t[order])) for t in (times, others[0])))
        if events.reading.half_life or not same_order:
            report.time_problem = _AMBIGUOUS
            return None
        report.notes.append("its dates are taken as day-first; month-first gives the same order")
    missing = np.count_nonzero(times == NO_TIME)
    if missing:
        report.notes.append(f"{missing:,} rows have no time, and count as the oldest")
    return None if missing == len(times) else times


def _fade(latest: NDArray[np.int64], half_life: float) -> NDArray[np.float64]:
    if latest.max() < 10**14:
        raise TwinrecError("--half-life needs dates or Unix times, and these are small numbers")
    latest = latest.clip(latest[latest != NO_TIME].min())
    ages: NDArray[np.float64] = (latest.max() - latest) / 1e6
    return np.exp2(-ages / half_life)
