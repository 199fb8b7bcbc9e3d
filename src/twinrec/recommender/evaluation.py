"""A test log, laid against a model's users and items."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from twinrec.data.ids import Ids, as_list
from twinrec.data.interactions import Interactions
from twinrec.errors import TwinrecError
from twinrec.ranking.metrics import CUTOFFS
from twinrec.recommender.marking import Marked
from twinrec.recommender.ranker import Ranker, contains


class HeldOut:
    """The one evaluation protocol.

    A user with no history is left out. A pair that is already in the history is left out, since
    seen items are not listed, unless `repeats` counts them. An item that the model lacks stays
    relevant, and is a miss.
    """

    def __init__(
        self,
        test: Interactions,
        user_ids: Ids,
        item_ids: Ids,
        history: sparse.csr_array,
        repeats: bool = False,
    ) -> None:
        self.repeats = repeats
        n_users, n_items = history.shape
        user_of, item_of = user_ids.find(test.user_ids.values), item_ids.find(test.item_ids.values)
        item_is_new = item_of < 0
        item_of[item_is_new] = n_items + np.arange(item_is_new.sum())
        self.new_items: pl.Series = test.item_ids.values.filter(item_is_new)
        users, items = user_of[test.pair_users()], item_of[test.matrix.indices]

        known = (users >= 0) & (items < n_items)
        seen = np.zeros(len(users), bool)
        seen[known] = contains(history, users[known], items[known])
        keep = (users >= 0) & (repeats | ~seen)
        if not keep.any():
            raise TwinrecError(
                f"nothing to evaluate in {test.report.source}: of its {len(users):,} pairs, "
                f"{seen.sum():,} were trained on, and {(users < 0).sum():,} are of unknown users"
            )
        shape = n_users, n_items + len(self.new_items)
        relevant = sparse.csr_array((keep[keep], (users[keep], items[keep])), shape)
        self.users = np.flatnonzero(np.diff(relevant.indptr))
        self.relevant = relevant[self.users]
        self.counts = {
            "users": len(self.users),
            "pairs": int(self.relevant.nnz),
            "unknown_users": int((user_of < 0).sum()),
            "unknown_items": len(self.new_items),
            "repeat_pairs" if repeats else "seen_pairs": int(seen.sum()),
        }

    def sample(self, size: int) -> Self:
        """The same test on a fixed sample of its users."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self.users))[:size])
        part = copy.copy(self)
        part.users, part.relevant = self.users[rows], self.relevant[rows]
        return part

    def mark(self, ranker: Ranker, k: int = max(CUTOFFS)) -> Marked:
        lists = ranker.rank(self.users, k, keep_seen=self.repeats)
        return Marked(lists, self.users, self.relevant, ranker.history)

    def evaluate(self, ranker: Ranker, k: int | Sequence[int] = CUTOFFS) -> dict[str, float]:
        cutoffs = as_list(k)
        if not cutoffs or not all(isinstance(each, int) and each >= 1 for each in cutoffs):
            raise TwinrecError(f"k must be whole numbers of 1 or more, not {k!r}")
        return self.mark(ranker, max(cutoffs)).means(sorted(set(cutoffs))) | self.counts
