"""`People`: who is asking, in terms of matrix positions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.ranking.topk import Positions

STRANGER = -1


@dataclass(frozen=True, eq=False)
class People:
    users: Positions  # In the model, or `STRANGER`.
    stored: sparse.csr_array  # The model's users × items.
    given: sparse.csr_array | None = None  # Each one's whole history, if any has fresh events.

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Positions) -> "People":
        """`rows` are distinct and in order."""
        if len(rows) == len(self):
            return self
        return People(
            self.users[rows], self.stored, None if self.given is None else self.given[rows]
        )

    @cached_property
    def history(self) -> sparse.csr_array:
        """A row for each person."""
        return self.stored_history if self.given is None else self.given

    @cached_property
    def stored_history(self) -> sparse.csr_array:
        rows = self.stored[self.users]
        rows.data *= np.repeat(self.users != STRANGER, np.diff(rows.indptr))
        rows.eliminate_zeros()
        return rows

    @cached_property
    def is_blank(self) -> NDArray[np.bool_]:
        """Who has no history at all."""
        if self.given is None:
            return np.equal(self.users, STRANGER)
        return np.equal(self.given.indptr[1:], self.given.indptr[:-1])

    def seen(self) -> list[NDArray[np.integer]]:
        """Each person's items, without the cost of building a matrix."""
        matrix = self.stored if self.given is None else self.given
        rows = self.users.tolist() if self.given is None else range(len(self))
        starts, items = matrix.indptr, matrix.indices
        return [items[:0] if row < 0 else items[starts[row] : starts[row + 1]] for row in rows]
