"""Item-to-item scores from co-occurrence, kept as each item's strongest neighbours."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.ranking.topk import Fill, Positions, Scores, thread_count
from twinrec.recommender.people import People
from twinrec.recommender.scorers import Scorer, inverse_roots, powers

_CELLS_AT_ONCE = 250_000  # So that a block stays in the cache. Or the items, if they are more.
LONGEST_HISTORY = 1000  # A user costs the square of their history, so a longer one is sampled.


@dataclass(frozen=True, eq=False)
class Neighbours(Scorer):
    """history · W / √degree, where W is D^-source Rᵀ D_u^-user R D^-target, cut to `count` a row.

    R is the users × items matrix, and D and D_u are its items' and its users' degrees.
    """

    name = "co-occurrence"

    count: int
    source: float
    user: float
    target: float
    starts: NDArray[np.integer]  # W, in compressed rows.
    items: NDArray[np.integer]
    weights: Scores
    factors: Scores  # For each item, what multiplies its score.
    longest: int = LONGEST_HISTORY

    @classmethod
    def fit(
        cls,
        history: sparse.csr_array,
        count: int,
        source: float,
        user: float,
        target: float,
        longest: int,
    ) -> Self:
        degrees, matrix = history.sum(axis=0), _shortened(history, longest)
        into = sparse.csr_array(matrix * powers(degrees, -target))
        by_item = sparse.csr_array(matrix * powers(matrix.sum(axis=1), -user)[:, None]).T.tocsr()
        cells = (by_item.astype(bool) @ np.diff(matrix.indptr).astype(float)).clip(1, len(degrees))
        ends = np.flatnonzero(np.diff(cells.cumsum() // max(_CELLS_AT_ONCE, len(degrees)))) + 1

        def block(span: tuple[int, int]) -> sparse.csr_array:
            return _strongest(by_item[slice(*span)] @ into, span[0], count)

        with ThreadPoolExecutor(thread_count()) as pool:
            blocks = list(pool.map(block, pairwise([0, *ends.tolist(), len(degrees)])))
        kept = sparse.vstack(blocks, format="csr")
        kept.data *= np.repeat(powers(degrees, -source), np.diff(kept.indptr))
        ones = np.ones(len(degrees), np.float32)
        return cls(count, source, user, target, kept.indptr, kept.indices, kept.data, ones, longest)

    def scoring(self, people: People) -> Fill:
        scores = self._scores(people)
        by_item: Callable[[], Any] = cache(scores.tocsc)
        return lambda items, out: (
            scores if out.shape == scores.shape else by_item()[:, items]
        ).toarray(out=out)

    def score_some(self, people: People, items: Positions) -> Scores:
        scores, row = self._scores(people), np.zeros(len(self.factors), np.float32)
        found = np.empty(items.shape, np.float32)
        for number, (start, end) in enumerate(pairwise(scores.indptr.tolist())):
            row[scores.indices[start:end]] = scores.data[start:end]
            found[number] = row[items[number]]
            row[scores.indices[start:end]] = 0
        return found

    def score_users(self, history: sparse.csr_array, items: Positions, out: Scores) -> None:
        columns = self._matrix[:, items].toarray() * self.factors[items]
        out[:] = (history @ columns).T * inverse_roots(history)

    def propose(self, people: People, count: int) -> Positions:
        best = _strongest(self._scores(people), None, count)
        found = np.full((len(people), count), -1)
        found[np.arange(count) < np.diff(best.indptr)[:, None]] = best.indices
        return found

    def parts(self, person: People, item: int) -> Scores:
        history = person.history
        column = self._matrix[history.indices][:, [item]].toarray()[:, 0]
        parts: Scores = column * history.data * (self.factors[item] * inverse_roots(history))
        return parts

    def scaled(self, factors: Scores) -> Self:
        return replace(self, factors=self.factors * factors)

    def extended(self, before: sparse.csr_array, after: sparse.csr_array) -> Self:
        added = after.shape[1] - before.shape[1]
        return self._refitted(after, np.pad(self.factors, (0, added), "median"))

    def keeping(self, history: sparse.csr_array, users: Positions, items: Positions) -> Self:
        return self._refitted(history[users][:, items], self.factors[items])

    def _refitted(self, history: sparse.csr_array, factors: Scores) -> Self:
        fitted = self.fit(history, self.count, self.source, self.user, self.target, self.longest)
        return fitted.scaled(factors)

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return sparse.csr_array((self.weights, self.items, self.starts), (len(self.factors),) * 2)

    def _scores(self, people: People) -> sparse.csr_array:
        history = people.history
        # With wider indices on one side, SciPy would copy the other's.
        ends = (each.astype(self.items.dtype) for each in (history.indices, history.indptr))
        weights = history.data * np.repeat(inverse_roots(history), np.diff(history.indptr))
        scores: sparse.csr_array = sparse.csr_array((weights, *ends), history.shape) @ self._matrix
        scores.data *= self.factors[scores.indices]
        return scores


def _shortened(history: sparse.csr_array, longest: int) -> sparse.csr_array:
    lengths = np.diff(history.indptr)
    if lengths.max() <= longest:
        return history
    draws = np.random.default_rng(0).random(history.nnz, np.float32)
    shorter = history.copy()
    shorter.data *= draws * np.repeat(lengths.astype(np.float32), lengths) < longest
    shorter.eliminate_zeros()
    return shorter


def _strongest(block: sparse.csr_array, diagonal: int | None, count: int) -> sparse.csr_array:
    """Each row's `count` largest cells, which are positive, without those on the diagonal."""
    lengths = np.diff(block.indptr)
    if diagonal is not None:
        rows = np.arange(diagonal, diagonal + len(lengths), dtype=np.int32)
        block.data[(block.indices == rows.repeat(lengths)).nonzero()] = 0
    # A positive float's bits are in its order. Sorting values is far faster than argsort.
    keys = (~block.data.view(np.int32)).astype(np.int64)
    keys <<= 32
    keys |= block.indices
    by_row = [keys[start:end] for start, end in pairwise(block.indptr.tolist())]
    for row in by_row:
        if len(row) > count:
            row.partition(count)
    keys = np.concatenate([keys[:0], *(row[:count] for row in by_row)])
    starts = np.append(0, lengths.clip(max=count).cumsum()).astype(np.int32)
    cells = (~(keys >> 32).astype(np.int32)).view(np.float32), keys.astype(np.int32), starts
    kept = sparse.csr_array(cells, block.shape)
    kept.eliminate_zeros()
    return kept
