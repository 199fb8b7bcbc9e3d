"""A model in terms of matrix positions: a history and a sum of scorers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from twinrec.ranking.topk import EXCLUDED, Lists, Positions, Scores, top_k
from twinrec.recommender.scorers import Scorer


@dataclass(frozen=True, eq=False)
class Ranker:
    history: sparse.csr_array  # users × items
    scorers: tuple[Scorer, ...]

    def rank(self, users: Positions, k: int, keep_seen: bool = False) -> Lists:
        score = self._score if keep_seen else self._score_unseen
        return top_k(score, users, self.history.shape[1], k)

    def _score(self, users: Positions, out: Scores) -> None:
        self.scorers[0].score(users, out)
        for scorer in self.scorers[1:]:
            scorer.score(users, term := np.empty_like(out))
            out += term

    def _score_unseen(self, users: Positions, out: Scores) -> None:
        self._score(users, out)
        starts, items = self.history.indptr, self.history.indices
        for row, user in enumerate(users.tolist()):
            out[row][items[starts[user] : starts[user + 1]]] = EXCLUDED


def contains(
    matrix: sparse.csr_array, rows: Positions, columns: Positions
) -> np.typing.NDArray[np.bool_]:
    """Whether the matrix has an entry at each (row, column)."""
    return np.asarray(matrix[rows, columns] != 0) if len(rows) else np.zeros(0, bool)
