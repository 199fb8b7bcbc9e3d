"""Item-to-item scores from a polynomial of the graph, worked out for each request."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.ranking.topk import Fill, Positions, Scores, copying
from twinrec.recommender.people import People
from twinrec.recommender.scorers import Scorer, inverse_roots, normalised, powers


@dataclass(frozen=True, eq=False)
class Polynomial(Scorer):
    """history · D^-β f(1 − 2P) D^β / √degree, where P = R̃ᵀR̃ and D holds the items' degrees."""

    name = "a graph filter"
    whole_rows = True

    coefficients: Scores  # Of f, in Chebyshev's basis.
    exponent: float  # β
    starts: NDArray[np.integer]  # The normalised users × items matrix R̃, in compressed rows.
    items: NDArray[np.integer]
    weights: Scores
    degrees: Scores
    factors: Scores  # For each item, what multiplies its score.

    @classmethod
    def fit(cls, history: sparse.csr_array, coefficients: Scores, exponent: float) -> Self:
        matrix, degrees = normalised(history), history.sum(axis=0)
        cells = matrix.indptr, matrix.indices, matrix.data
        return cls(coefficients, exponent, *cells, degrees, np.ones_like(degrees))

    def scoring(self, people: People) -> Fill:
        return copying(self._scores(people))

    def score_some(self, people: People, items: Positions) -> Scores:
        return np.take_along_axis(self._scores(people), items, axis=1)

    def score_users(self, history: sparse.csr_array, items: Positions, out: Scores) -> None:
        out[:] = (history @ self._columns(items)).T * inverse_roots(history)

    def parts(self, person: People, item: int) -> Scores:
        history, column = person.history, self._columns(np.array([item]))[:, 0]
        parts: Scores = column[history.indices] * history.data * inverse_roots(history)
        return parts

    def scaled(self, factors: Scores) -> Self:
        return replace(self, factors=self.factors * factors)

    def extended(self, before: sparse.csr_array, after: sparse.csr_array) -> Self:
        factors = np.pad(self.factors, (0, after.shape[1] - before.shape[1]), "median")
        return self.fit(after, self.coefficients, self.exponent).scaled(factors)

    def keeping(self, history: sparse.csr_array, users: Positions, items: Positions) -> Self:
        kept = self.fit(history[users][:, items], self.coefficients, self.exponent)
        return kept.scaled(self.factors[items])

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        shape = len(self.starts) - 1, len(self.degrees)
        return sparse.csr_array((self.weights, self.items, self.starts), shape)

    @cached_property
    def _outward(self) -> Scores:
        return self.factors * powers(self.degrees, self.exponent)

    def _scores(self, people: People) -> Scores:
        history = people.history
        signals = history.T.toarray(order="C") * powers(self.degrees, -self.exponent)[:, None]
        signals *= inverse_roots(history)
        return self._filtered(signals).T * self._outward

    def _columns(self, items: Positions) -> Scores:
        """What each item of a history gives to these. P is symmetric, so it is the same product."""
        signals = np.zeros((len(self.degrees), len(items)), np.float32)
        signals[items, np.arange(len(items))] = self._outward[items]
        return self._filtered(signals) * powers(self.degrees, -self.exponent)[:, None]

    def _filtered(self, signals: Scores) -> Scores:
        """f(x) · signals, by the recurrence T(k+1) = 2x T(k) − T(k−1) with x = 1 − 2P."""
        total, before, latest = self.coefficients[0] * signals, None, signals
        for coefficient in self.coefficients[1:]:
            following = self._matrix.T @ (self._matrix @ latest)
            following *= -2
            following += latest
            if before is not None:
                following *= 2
                following -= before
            before, latest = latest, following
            total += coefficient * latest
        return np.asarray(total)
