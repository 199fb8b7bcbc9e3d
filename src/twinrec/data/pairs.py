"""From a log's rows to its distinct pairs, with their weights and times."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.data.events import Events
from twinrec.data.interactions import NO_TIME, Interactions, Timeline
from twinrec.errors import TwinrecError

LIGHTEST = 2.0**-20  # However old or small, a pair stays an edge.
_SMALL_TIME = 10**14  # Microseconds, in 1973.
# Day numbers as Unix seconds would have them: millionths, for 1980 to 2100.
_SERIALS, _SERIAL_OF_1970 = (29221 * 10**6, 73051 * 10**6), 25569 * 10**6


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
    shape = len(events.user_ids), len(events.item_ids)
    item_bits = shape[1].bit_length()
    keys = np.left_shift(events.users[keep], item_bits, dtype=np.int64)
    del events.users
    keys |= events.items[keep]
    del events.items

    order = _sort(keys)
    is_first = np.append(True, keys[1:] != keys[:-1])
    starts = np.searchsorted(keys, np.arange(shape[0] + 1, dtype=np.int64) << item_bits)
    starts -= np.searchsorted(np.flatnonzero(~is_first), starts)
    keys &= (1 << item_bits) - 1
    items = keys.astype(np.int32)
    del keys
    items = items[is_first]

    weights = np.ones(len(items), np.float32)
    timeline = None
    if amounts is not None:
        totals = np.add.reduceat(amounts[order], np.flatnonzero(is_first))
        weights[:] = np.log2(1 + totals)
    if times is not None:
        firsts, times = np.flatnonzero(is_first), times[order]
        earliest = np.minimum.reduceat(times, firsts)
        latest = earliest if is_first.all() else np.maximum.reduceat(times, firsts)
        timeline = Timeline(earliest, latest)
        if half_life := events.reading.half_life_seconds:
            weights *= _fade(latest, half_life)

    weights = weights.clip(LIGHTEST, out=weights)
    matrix = sparse.csr_array((weights, items, starts.astype(np.int32)), shape)
    ids, rows = (events.user_ids, events.item_ids), order[is_first]
    data = Interactions(*ids, matrix, timeline, events.report, rows)
    if events.reading.half_life:
        data.require_timeline("--half-life")
    return data


def _sort(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """Sort in place, and return the rows that the keys came from, in order among equal keys."""
    row_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + row_bits > 63:
        order = keys.argsort(kind="stable").astype(np.int32)
        keys.sort()
        return order
    # Sorting values is ten times as fast as argsort, so the row rides in the key's low bits.
    keys <<= row_bits
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    order = keys.astype(np.int32) & ((1 << row_bits) - 1)
    keys >>= row_bits
    return order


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
    data.report.tallies["--min-user and --min-item dropped {} pairs"] += before - data.matrix.nnz
    return data


def _times(events: Events, keep: slice | NDArray[np.bool_]) -> NDArray[np.int64] | None:
    """Each kept row's time. A fault in the column is an error only once times are needed."""
    report = events.report
    if "time" not in report.columns:
        return None
    orders = events.times.orders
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
        rises, *other_rises = (np.sign(np.diff(each[order])) for each in (times, *others))
        if events.reading.half_life or any((rises != each).any() for each in other_rises):
            choices = " or ".join(f"--time-format {each}" for each in orders)
            report.time_problem = f"its dates could be {' or '.join(orders)}; pass {choices}"
            return None
        report.notes.append(f"its dates are taken as {orders[0]}; {orders[1]} gives the same order")
    latest = times.max()
    if NO_TIME < latest <= _SERIALS[1] and times[times != NO_TIME].min() >= _SERIALS[0]:
        report.notes.append("its times are taken as a spreadsheet's day numbers")
        times = np.where(times == NO_TIME, NO_TIME, (times - _SERIAL_OF_1970) * 86400)
    elif NO_TIME < latest < _SMALL_TIME:
        report.notes.append("its times are small numbers and not dates, so they give only an order")
    missing = int(np.count_nonzero(times == NO_TIME))
    report.tallies["{} rows have no time, and count as the oldest"] += missing
    return None if missing == len(times) else times


def _fade(latest: NDArray[np.int64], half_life: float) -> NDArray[np.float64]:
    if latest.max() < _SMALL_TIME:
        raise TwinrecError("--half-life needs dates or Unix times, and these are small numbers")
    latest = latest.clip(latest[latest != NO_TIME].min())
    ages: NDArray[np.float64] = (latest.max() - latest) / 1e6
    return np.exp2(-ages / half_life)
