"""The one top-k: exact, masked, and in tiles that fit the processor's cache."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from twinrec.errors import TwinrecError

Scores = NDArray[np.float32]
Positions = NDArray[np.int64]
Items = slice | Positions
Fill = Callable[[Items, Scores], object]  # Writes some items' scores, of shape (queries, items).

EXCLUDED = -np.inf
_LOWEST = np.finfo(np.float32).min
_QUERIES_AT_ONCE = 256
_SCORES_PER_TILE = 1 << 18  # Stays in a core's cache between the product and the selection.
_SCORES_AT_ONCE = 2_500_000  # The most that a block holds, in whole rows or as candidates.
_ITEMS_PER_PLACE = 16  # A tile has this many for each place in a list, so that few pass.
_ROUNDING = 1.001  # A product in float32 may pass its exact bound by less than this.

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


class Block(NamedTuple):
    """How to score some queries. An item that `fill` gives `EXCLUDED` is never listed."""

    fill: Fill
    excluded: Sequence[NDArray[np.integer]] = ()  # Nor are these, for each query.
    lengths: Scores | None = None  # With `ByLength`: no score is above this times the item's.


class ByLength(NamedTuple):
    """Items from the longest vector down. A list is final once no shorter one can enter it."""

    items: Positions
    places: Positions  # Where each item is among `items`.
    lengths: Scores  # Of `items`.

    @classmethod
    def of(cls, vectors: Scores) -> Self:
        lengths = lengths_of(vectors)
        items = np.argsort(-lengths)
        return cls(items, items.argsort(), lengths[items] * _ROUNDING)


def lengths_of(vectors: Scores) -> Scores:
    """In float64 on the way, since a tiny vector's squares would round to 0."""
    lengths: Scores = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=float)).astype("f")
    return lengths


def copying(scores: Scores) -> Fill:
    """For scores that can only be worked out in whole rows."""
    return lambda items, out: np.copyto(out, scores[:, items])


def top_k(
    score: Callable[[Positions], Block],
    queries: Positions,
    n_items: int,
    k: int,
    *,
    whole_rows: bool = False,
    order: ByLength | None = None,
) -> Lists:
    """Return each query's k best items. Of equal scores, the lower position comes first.

    A list is short if too few items are left. With `whole_rows`, `score` holds every item's score
    for its queries, and so it gets fewer at a time.
    """
    k = min(require_length(k), n_items)
    width = n_items if whole_rows else min(_ITEMS_PER_PLACE * k, n_items)
    size = min(max(_SCORES_AT_ONCE // width, 16), _QUERIES_AT_ONCE)

    def rank(start: int) -> Lists:
        return _rank_block(score, queries[start : start + size], start, n_items, k, order)

    if len(queries) <= size:
        return rank(0)
    with _blas_lock, _thread_pools().limit(limits=1, user_api="blas"):  # noqa: SIM117
        with ThreadPoolExecutor(thread_count()) as pool:
            blocks = list(pool.map(rank, range(0, len(queries), size)))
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


class _Found(NamedTuple):
    """Candidates, in no order."""

    rows: Positions
    items: Positions
    scores: Scores


def _rank_block(
    score: Callable[[Positions], Block],
    queries: Positions,
    first_row: int,
    n_items: int,
    k: int,
    order: ByLength | None,
) -> Lists:
    """Go through the items a tile at a time, and keep what may still be among the best."""
    rows, found, best = np.arange(len(queries)), [], None
    start, floors, block = 0, np.empty(len(queries), np.float32), None
    while start < n_items and len(rows):
        if block is None:
            block = score(queries[rows])
            cells = _cells(block.excluded, order)
        width = min(max(_SCORES_PER_TILE // len(rows), _ITEMS_PER_PLACE * k), n_items - start)
        span = slice(start, start + width)
        # Items run down the tile, which is the faster way round for BLAS.
        slices = min(math.isqrt(span.stop // k), width)
        tile = np.empty((-(-width // slices) * slices, len(rows)), np.float32)
        block.fill(order.items[span] if order else span, tile[:width].T)
        tile[width:] = EXCLUDED
        first, last = cells.searchsorted((start * len(rows), span.stop * len(rows))).tolist()
        tile.put(cells[first:last] - start * len(rows), EXCLUDED)

        best, (which, items, scores) = _select(tile, slices, best, k, loses_ties=not order)
        items += start
        found.append(_Found(rows[which], order.items[items] if order else items, scores))
        floors[rows], start = best[:, 0], span.stop
        if len(found) > 1 and sum(len(each.rows) for each in found) > _SCORES_AT_ONCE:
            found = [_Found(*_ranked(found, floors, k)[1:])]
        if order and block.lengths is not None and start < n_items:
            is_open = ~(block.lengths * order.lengths[start] < best[:, 0])
            if np.count_nonzero(is_open) < 0.8 * len(rows):
                rows, best, block = rows[is_open], best[is_open], None
    ranks, rows, items, scores = _ranked(found or [_Found(rows, rows, floors)], floors, k)
    return Lists(rows + first_row, ranks, items, scores)


def _cells(excluded: Sequence[NDArray[np.integer]], order: ByLength | None) -> Positions:
    """Where these are in one tile of every item, in order."""
    if not len(excluded):
        return np.zeros(0, np.int64)
    items = np.concatenate(excluded, dtype=np.int64)
    cells: Positions = (order.places[items] if order else items) * len(excluded)
    cells += np.arange(len(excluded)).repeat([len(each) for each in excluded])
    cells.sort()
    return cells


def _select(
    tile: Scores, slices: int, before: Scores | None, k: int, loses_ties: bool
) -> tuple[Scores, _Found]:
    """Return k high scores for each row, the lowest first, and the tile's cells that reach it.

    Seen as (slices, columns, rows), at least k scores reach the k-th largest of the columns'
    maxima so far. Only the few that reach it matter, and they lie in the columns whose maximum
    does.
    """
    width, count = len(tile) // slices, tile.shape[1]
    grid = tile.reshape(slices, width * count)
    maxima = np.maximum.reduce(grid).reshape(width, count)
    best = maxima.T.copy() if before is None else np.concatenate([before, maxima.T], axis=1)
    best.partition(-k)
    floors = np.maximum(best[:, -k], _LOWEST)
    if before is not None and loses_ties:
        np.maximum(floors, np.nextafter(before[:, 0], np.inf), out=floors)
    picks = (maxima >= floors).ravel().nonzero()[0]
    columns, rows = np.divmod(picks, count)
    candidates = grid.take(picks, axis=1)
    passing = (candidates >= floors[rows]).ravel().nonzero()[0]
    which, picks = np.divmod(passing, len(rows))
    found = _Found(rows[picks], which * width + columns[picks], candidates.take(passing))
    return best[:, -k:], found


def _ranked(
    found: list[_Found], floors: Scores, k: int
) -> tuple[Positions, Positions, Positions, Scores]:
    """The ranks, rows, items and scores of each row's k best."""
    rows, items, scores = found[0]
    if len(found) > 1:
        rows, items, scores = map(np.concatenate, zip(*found, strict=True))
        reach = (scores >= floors[rows]).nonzero()[0]
        rows, items, scores = rows[reach], items[reach], scores[reach]
    order = np.lexsort((items, -scores, rows))
    rows = rows[order]
    ranks = places_in_runs(rows)
    keep = ranks <= k
    order = order[keep]
    return ranks[keep], rows[keep], items[order], scores[order]
