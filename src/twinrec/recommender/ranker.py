"""A model in terms of matrix positions: a history and a sum of scorers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.ranking.topk import (
    EXCLUDED,
    Block,
    Items,
    Lists,
    Positions,
    Scores,
    copying,
    lengths_of,
    top_k,
)
from twinrec.recommender.people import People
from twinrec.recommender.scorers import Prior, Scorer, Vectors, products

Mask = NDArray[np.bool_]

_WORTH_AN_ORDER = 64  # People, for whom putting the items in order of length pays.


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
        first, *others = self.scorers
        is_worth_it = len(people) >= _WORTH_AN_ORDER and not others
        vectors = first if is_worth_it and isinstance(first, Vectors) else None

        def score(rows: Positions) -> Block:
            block = people.take(rows)
            fills = [scorer.scoring(block) for scorer in self.scorers]
            blanks = block.is_blank.nonzero()[0]

            def fill(items: Items, out: Scores) -> None:
                fills[0](items, out)
                for other in fills[1:]:
                    other(items, term := np.empty_like(out))
                    out += term
                if len(blanks):
                    out[blanks] = self.popular.items[items]
                if denied is not None:
                    out[:, denied[items]] = EXCLUDED

            seen = () if keep_seen else block.seen()
            if vectors is None:
                return Block(fill, seen)
            lengths = lengths_of(vectors.of(block))
            lengths[blanks] = np.nan  # No bound holds for the popular items' scores.
            return Block(fill, seen, lengths)

        return top_k(
            score,
            np.arange(len(people)),
            self.history.shape[1],
            k,
            whole_rows=any(scorer.whole_rows for scorer in self.scorers),
            order=vectors.by_length if vectors else None,
        )

    def rank_among(
        self, people: People, candidates: Positions, k: int, keep_seen: bool, denied: Mask | None
    ) -> Lists:
        """Rank each person's own row of candidates. They are in order, and -1 is none."""

        def score(rows: Positions) -> Block:
            block, items = people.take(rows), candidates[rows]
            out = np.asarray(sum(scorer.score_some(block, items) for scorer in self.scorers))
            out[items < 0 if denied is None else (items < 0) | denied[items]] = EXCLUDED
            if not keep_seen:
                for row, own, seen in zip(out, items, block.seen(), strict=True):
                    places = own.searchsorted(seen).clip(max=len(own) - 1)
                    row[places[own[places] == seen]] = EXCLUDED
            return Block(copying(out))

        lists = top_k(score, np.arange(len(people)), candidates.shape[1], k, whole_rows=True)
        return lists._replace(items=candidates[lists.rows, lists.items])

    def rank_users(self, items: Positions, k: int, keep_seen: bool = False) -> Lists:
        """The best users for each item. The lists' `items` are users."""

        def score(block: Positions) -> Block:
            out = np.zeros((len(block), self.history.shape[0]), np.float32, order="F")
            for scorer in self.scorers:
                scorer.score_users(self.history, block, term := np.empty_like(out))
                out += term
            if not keep_seen:
                out[self._by_item[block].nonzero()] = EXCLUDED
            return Block(copying(out))

        return top_k(score, items, self.history.shape[0], k, whole_rows=True)

    @cached_property
    def _by_item(self) -> sparse.csr_array:
        return self.history.T.tocsr()


def nearest(unit_vectors: Scores, queries: Positions, k: int) -> Lists:
    """Each query's k nearest other rows, by cosine."""

    def cosines(block: Positions) -> Block:
        return Block(products(unit_vectors[block], unit_vectors), list(block[:, None]))

    return top_k(cosines, queries, len(unit_vectors), k)


def contains(matrix: sparse.csr_array, rows: Positions, columns: Positions) -> Mask:
    """Whether the matrix has an entry at each (row, column)."""
    return np.asarray(matrix[rows, columns] != 0) if len(rows) else np.zeros(0, bool)
