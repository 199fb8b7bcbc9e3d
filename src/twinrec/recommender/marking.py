"""Lists that are marked against held-out pairs, and every figure that follows from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.ranking.metrics import coverage, exposure, gini, novelty, per_user_metrics
from twinrec.ranking.topk import Lists, Positions
from twinrec.recommender.ranker import contains

GROUP_CUTOFF = 20
_ITEM_GROUPS, _USER_GROUPS = 10, 5


class Marked:
    """`relevant` has a row for each of `users`, and may have more items than `history`."""

    def __init__(
        self, lists: Lists, users: Positions, relevant: sparse.csr_array, history: sparse.csr_array
    ) -> None:
        self._lists = lists
        self._users = users
        self._relevant = relevant
        self._history = history
        self._hits = contains(relevant, lists.rows, lists.items)

    def per_user(self, cutoffs: Sequence[int]) -> dict[str, NDArray[np.float64]]:
        counts = np.diff(self._relevant.indptr)
        return {
            f"{name}@{k}": values
            for k in cutoffs
            for name, values in per_user_metrics(self._lists, self._hits, counts, k).items()
        }

    def means(self, cutoffs: Sequence[int]) -> dict[str, float]:
        """Every metric at every cutoff, under keys such as `recall@20`."""
        n_users, n_items = self._history.shape
        shares = self._item_degrees().clip(1) / n_users
        means: dict[str, float] = {}
        for k in cutoffs:
            means |= {key: float(values.mean()) for key, values in self.per_user([k]).items()}
            shown = exposure(self._lists, n_items, k)
            means[f"coverage@{k}"] = coverage(shown)
            means[f"gini@{k}"] = gini(shown)
            means[f"novelty@{k}"] = novelty(shown, shares)
        return means

    def groups(self) -> dict[str, list[dict[str, Any]]]:
        """Accuracy in groups of users by their activity, and of items by their popularity."""
        return {"activity": self._by_activity(), "popularity": self._by_popularity()}

    def _by_activity(self) -> list[dict[str, Any]]:
        degrees = np.diff(self._history.indptr)[self._users]
        edges = np.quantile(degrees, np.arange(1, _USER_GROUPS) / _USER_GROUPS, method="lower")
        groups, counts = edges.searchsorted(degrees), np.diff(self._relevant.indptr)
        members = (groups == number for number in np.unique(groups))
        return [
            self._group(number, degrees[member], self._hits, counts * member)
            for number, member in enumerate(members)
        ]

    def _by_popularity(self) -> list[dict[str, Any]]:
        """Each group has a tenth of the training pairs. A new item is in the first."""
        degrees = self._item_degrees(self._relevant.shape[1])
        order = degrees.argsort(kind="stable")
        groups = np.empty_like(order)
        groups[order] = (degrees[order].cumsum() - 1).clip(0) * _ITEM_GROUPS // degrees.sum()
        found = []
        for number in np.unique(groups[self._relevant.indices]).tolist():
            member = groups == number
            hits = self._hits & member[self._lists.items]
            counts = self._relevant.astype(bool) @ member.astype(np.int64)
            found.append(self._group(number, degrees[member], hits, counts))
        return found

    def _group(
        self, number: int, degrees: Positions, hits: NDArray[np.bool_], counts: Positions
    ) -> dict[str, Any]:
        """Means over the users who have a relevant item in the group."""
        metrics = per_user_metrics(self._lists, hits, counts.clip(1), GROUP_CUTOFF)
        means = {name: float(metrics[name][counts > 0].mean()) for name in ("recall", "ndcg")}
        sizes = {"from": int(degrees.min()), "to": int(degrees.max()), "pairs": int(counts.sum())}
        return {"group": number + 1, **sizes, **means}

    def _item_degrees(self, n_items: int = 0) -> Positions:
        return np.bincount(self._history.indices, minlength=n_items or self._history.shape[1])
