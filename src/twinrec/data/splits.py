"""Splitting pairs into a training part and a held-out part."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.data.interactions import Interactions
from twinrec.errors import TwinrecError

Method = Literal["random", "last", "latest", "time"]


def split(
    data: Interactions,
    by: Method | None = None,
    test_size: float = 0.2,
    seed: int = 0,
    *,
    repeats: bool = False,
) -> tuple[Interactions, Interactions]:
    """Return a training part and a test part, which are disjoint and add up to `data`.

    - "random": about `test_size` of each user's pairs. Every user keeps one for training.
    - "last": the latest pair of each user who has two or more.
    - "latest": about `test_size` of each user's pairs, the latest by time or else by row.
    - "time": every pair that first happened after one cut, which leaves about `test_size`.

    The default is "time" when the log has a time column, and "random" when it has none. With
    `repeats`, a training pair that happens again after the cut is in the test part too.
    """
    by = by or default_method(data)
    held = held_out(data, by, test_size, seed)
    if not held.any():
        cause = "all pairs have one time" if by == "time" else "the users have too few pairs"
        raise TwinrecError(f"a split by {by} leaves nothing to test on: {cause}")
    test = _with_repeats(data, by, held) if repeats else data.select(held)
    return data.select(~held).compact(), test.compact()


def _with_repeats(data: Interactions, by: Method, held: NDArray[np.bool_]) -> Interactions:
    if by != "time" or data.timeline is None:
        raise TwinrecError("counting repeats needs a split in time, or a test log of its own")
    if (data.matrix.data != 1).any():
        raise TwinrecError(
            "a pair's weight would give its repeats away; split the log by date and pass --test"
        )
    first, latest = data.timeline.microseconds, data.timeline.latest
    timeline = replace(data.timeline, microseconds=np.where(held, first, latest))
    return replace(data, timeline=timeline).select(latest > first[~held].max())


def default_method(data: Interactions) -> Method:
    return "time" if data.timeline or data.report.time_problem else "random"


def held_out(data: Interactions, by: Method, share: float, seed: int) -> NDArray[np.bool_]:
    """Mark the pairs to hold out, in the matrix's order."""
    if not 0 < share < 1:
        raise TwinrecError(f"the test size is a share between 0 and 1, not {share}")
    if by == "time":
        return _after_cut(data.require_timeline("a split in time").microseconds, share)

    users, degrees = data.pair_users(), np.diff(data.matrix.indptr)
    if seed < 0:
        raise TwinrecError("the seed cannot be negative")
    random = np.random.default_rng(seed)
    if by == "random":
        order: NDArray[np.integer] = np.argsort(users + random.random(len(users)) / 2)
    elif by in ("last", "latest"):
        if by == "last" or data.rows is None:
            data.require_timeline("leave-last-out")
        order = data.in_order(by_user=True)
    else:
        raise TwinrecError(f"a split is by random, last, latest or time; not {by!r}")
    # Rounded up or down at random, so that light users give their share too.
    counts = 1 if by == "last" else (degrees * share + random.random(len(degrees))).astype(int)
    first_held = data.matrix.indptr[1:] - np.minimum(counts, degrees - 1)
    held = np.empty(len(users), bool)
    held[order] = np.arange(len(users)) >= first_held[users]
    return held


def has_sequence(data: Interactions) -> bool:
    """Whether users' pairs have an order of their own, which in a log sorted by item they lack."""
    from scipy.sparse.csgraph import connected_components  # Slow to import, and seldom needed.

    if not data.has_order:
        return False
    items = data.matrix.indices[data.in_order(by_user=True)]
    follows = np.flatnonzero(np.diff(data.pair_users()) == 0)
    steps = np.ones(len(follows), bool), (items[follows], items[follows + 1])
    # One order of the items fits every user exactly when the steps between items have no cycle.
    graph = sparse.csr_array(steps, (len(data.item_ids),) * 2)
    return bool(connected_components(graph, connection="strong")[0] < len(data.item_ids))


def _after_cut(times: NDArray[np.int64], share: float) -> NDArray[np.bool_]:
    """Pairs with equal times stay together, on whichever side comes closer to the share."""
    cut = np.quantile(times, 1 - share, method="lower")
    choices = [held for held in (times > cut, times >= cut) if held.any() and not held.all()]
    return min(choices, key=lambda held: abs(held.mean() - share), default=times > cut)
