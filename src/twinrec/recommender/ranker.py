"""A model in terms of matrix positions: a history and a sum of scorers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.ranking.topk import EXCLUDED, Lists, Positions, Scores, top_k
from twinrec.recommender.people import People
from twinrec.recommender.scorers import Prior, Scorer

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Ranker:
    history: sparse.csr_array  # users × items
    scorers: tuple[Scorer, ...]

    @cached_property
    def popular(self) -> Prior:
        """The scorer for someone with no history."""
        return Prior.of(self.history)

    def completed(self) -> "Ranker":
        """This ranker, ready to answer for any history."""
        return Ranker(self.history, tuple(each.completed(self.history) for each in self.scorers))

    def rank(
        self, who: Positions | People, k: int, keep_seen: bool = False, denied: Mask | None = None
    ) -> Lists:
        people = who if isinstance(who, People) else People(who, self.history)
        barred = None if denied is None else np.flatnonzero(denied)

        def score(rows: Positions, out: Scores) -> None:
            block = people.take(rows)
            self.scorers[0].score(block, out)
            for scorer in self.scorers[1:]:
                scorer.add(block, out)
            if block.is_blank.any():
                out[block.is_blank] = self.popular.items
            if barred is not None:
                out[:, barred] = EXCLUDED
            if not keep_seen:
                for row, items in zip(out, block.seen(), strict=True):
                    row[items] = EXCLUDED

        return top_k(score, np.arange(len(people)), self.history.shape[1], k)

    def rank_among(
        self, people: People, candidates: Positions, k: int, keep_seen: bool, denied: Mask | None
    ) -> Lists:
        """Rank each person's own row of candidates. They are in order, and -1 is none."""

        def score(rows: Positions, out: Scores) -> None:
            block, items = people.take(rows), candidates[rows]
            out[:] = sum(scorer.score_some(block, items) for scorer in self.scorers)
            out[items < 0 if denied is None else (items < 0) | denied[items]] = EXCLUDED
            if not keep_seen:
                for row, own, seen in zip(out, items, block.seen(), strict=True):
                    places = own.searchsorted(seen).clip(max=len(own) - 1)
                    row[places[own[places] == seen]] = EXCLUDED

        lists = top_k(score, np.arange(len(people)), candidates.shape[1], k)
        return lists._replace(items=candidates[lists.rows, lists.items])

    def rank_users(self, items: Positions, k: int, keep_seen: bool = False) -> Lists:
        """The best users for each item. The lists' `items` are users."""

        def score(block: Positions, out: Scores) -> None:
            out[:] = 0
            for scorer in self.scorers:
                scorer.score_users(self.history, block, term := np.empty_like(out))
                out += term
            if not keep_seen:
                out[self._by_item[block].nonzero()] = EXCLUDED

        return top_k(score, items, self.history.shape[0], k)

    @cached_property
    def _by_item(self) -> sparse.csr_array:
        return self.history.T.tocsr()


def nearest(unit_vectors: Scores, queries: Positions, k: int) -> Lists:
    """Each query's k nearest other rows, by cosine."""

    def cosines(block: Positions, out: Scores) -> None:
        np.matmul(unit_vectors, unit_vectors[block].T, out=out.T)
        out[np.arange(len(block)), block] = EXCLUDED

    return top_k(cosines, queries, len(unit_vectors), k)


def contains(matrix: sparse.csr_array, rows: Positions, columns: Positions) -> Mask:
    """Whether the matrix has an entry at each (row, column)."""
    return np.asarray(matrix[rows, columns] != 0) if len(rows) else np.zeros(0, bool)
