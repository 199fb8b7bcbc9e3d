"""Scorers. A model's score for a user and an item is the sum of its scorers'."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twinrec.ranking.topk import Positions, Scores


@dataclass(frozen=True, eq=False)
class Scorer:
    """Its fields are arrays, and they are all that is saved."""

    def score(self, users: Positions, out: Scores) -> None:
        """Write every item's score for each user into `out`, of shape (users, items)."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Vectors(Scorer):
    """The dot product, and not the cosine: an item's length carries its popularity."""

    users: Scores  # (users, dim)
    items: Scores  # (items, dim)

    def score(self, users: Positions, out: Scores) -> None:
        np.matmul(self.items, self.users.take(users, axis=0).T, out=out.T)

    def item_cosines(self, items: Positions, out: Scores) -> None:
        np.matmul(self._unit_items, self._unit_items[items].T, out=out.T)

    @cached_property
    def _unit_items(self) -> Scores:
        lengths: Scores = np.linalg.norm(self.items, axis=1, keepdims=True).clip(1e-30)
        return self.items / lengths


@dataclass(frozen=True, eq=False)
class Prior(Scorer):
    """One score for each item, whoever asks."""

    items: Scores

    def score(self, users: Positions, out: Scores) -> None:
        out[:] = self.items


SCORERS: dict[str, type[Scorer]] = {kind.__name__: kind for kind in (Vectors, Prior)}
