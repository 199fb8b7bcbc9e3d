"""The one top-k: exact, masked, and in blocks of rows."""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from twinrec.errors import TwinrecError

Scores = NDArray[np.float32]
Positions = NDArray[np.int64]

EXCLUDED = -np.inf
_LOWEST = np.finfo(np.float32).min
_SCORES_PER_BLOCK = 2_500_000  # Stays in the cache between the product and the selection.

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_blas_lock = threading.Lock()  # The limit on BLAS threads is the whole process's.


class Lists(NamedTuple):
    """Ranked lists end to end, in order of row and then rank. Ranks start at 1."""

    rows: Positions
    ranks: Positions
    items: Positions
    scores: Scores

    def select(self, entries: NDArray[np.bool_] | Positions) -> "Lists":
        return Lists(
            self.rows[entries], self.ranks[entries], self.items[entries], self.scores[entries]
        )

    def share_of(self, other: "Lists") -> float:
        """The share of the other's entries that these lists have too, in any order."""
        theirs, ours = ((each.rows << 32) + each.items for each in (other, self))
        return float(np.isin(theirs, ours).mean()) if len(theirs) else 1.0

    def of_rows(self, rows: Positions) -> "Lists":
        """These lists, which were ranked for `rows` of a larger call, in that call's numbers."""
        return self._replace(rows=rows[self.rows])


def joined(parts: list[Lists]) -> Lists:
    """Lists of distinct rows, as one."""
    if len(parts) == 1:
        return parts[0]
    whole = Lists(*map(np.concatenate, zip(*parts, strict=True)))
    return whole.select(whole.rows.argsort(kind="stable"))


def places_in_runs(ordered: Positions) -> Positions:
    """Each entry's place, from 1, among those that equal it."""
    return np.arange(1, len(ordered) + 1) - ordered.searchsorted(ordered)


def require_length(k: int) -> int:
    if not isinstance(k, int | np.integer) or k < 1:
        raise TwinrecError(f"k must be a whole number of 1 or more, not {k!r}")
    return int(k)


def top_k(
    score: Callable[[Positions, Scores], object], queries: Positions, n_items: int, k: int
) -> Lists:
    """Return each query's k best items. Of equal scores, the lower position comes first.

    `score(queries, out)` fills `out`, of shape (queries, items). An item that it gives `EXCLUDED`
    is never listed, so a list may be short.
    """
    k = min(require_length(k), n_items)
    slices = math.isqrt(n_items // k)
    columns = -(-n_items // slices)
    size = min(max(_SCORES_PER_BLOCK // n_items // 16 * 16, 16), 1024)

    def rank_blocks(starts: range) -> list[Lists]:
        buffer = np.empty(slices * columns * min(size, len(queries)), np.float32)
        blocks = []
        for start in starts:
            block = queries[start : start + size]
            # Items run down the buffer, which is the faster way round for BLAS.
            scores = buffer[: slices * columns * len(block)].reshape(slices * columns, len(block))
            score(block, scores[:n_items].T)
            scores[n_items:] = EXCLUDED
            blocks.append(_select(scores.reshape(slices, columns, len(block)), k, start))
        return blocks

    if len(queries) <= size:
        return rank_blocks(range(1))[0]
    starts = range(0, len(queries), size)
    threads = min(thread_count(), len(starts))
    ends = [len(starts) * thread // threads for thread in range(threads + 1)]
    shares = [starts[ends[thread] : ends[thread + 1]] for thread in range(threads)]
    with _blas_lock, _thread_pools().limit(limits=1, user_api="blas"):  # noqa: SIM117
        with ThreadPoolExecutor(threads) as pool:
            blocks = [block for share in pool.map(rank_blocks, shares) for block in share]
    return Lists(*map(np.concatenate, zip(*blocks, strict=True)))


@contextmanager
def ranking_threads(threads: int | None) -> Iterator[None]:
    """Rank on this many threads inside the block. None is every core."""
    token = _threads.set(threads)
    try:
        yield
    finally:
        _threads.reset(token)


def thread_count() -> int:
    return _threads.get() or pl.thread_pool_size()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _select(grid: Scores, k: int, first_row: int) -> Lists:
    """Select from scores of shape (slices, columns, rows); item = slice × columns + column.

    At least k scores reach the k-th largest of the columns' maxima, so only the few that reach
    it need sorting, and they lie in the columns whose maximum does.
    """
    width = grid.shape[1]
    maxima = np.ascontiguousarray(np.maximum.reduce(grid).T)
    floors = np.maximum(np.partition(maxima, -k)[:, -k], _LOWEST)
    rows, columns = np.divmod((maxima >= floors[:, None]).ravel().nonzero()[0], width)
    candidates = grid.reshape(len(grid), -1).take(columns * len(floors) + rows, axis=1)
    passing = (candidates >= floors[rows]).ravel().nonzero()[0]
    slices, picks = np.divmod(passing, len(rows))
    rows, items = rows[picks], slices * width + columns[picks]
    scores = candidates.take(passing)

    # A row's items are already in order, and the sort is stable.
    order = np.lexsort((-scores, rows))
    rows = rows[order]
    ranks = places_in_runs(rows)
    keep = ranks <= k
    order = order[keep]
    return Lists(rows[keep] + first_row, ranks[keep], items[order], scores[order])
