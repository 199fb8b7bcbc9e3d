"""Accuracy and variety of ranked lists. docs/evaluation.md has the definitions."""

import numpy as np
from numpy.typing import NDArray

from twinrec.ranking.topk import Lists, places_in_runs

CUTOFFS = (10, 20, 50)


def per_user_metrics(
    lists: Lists, hits: NDArray[np.bool_], relevant: NDArray[np.integer], k: int
) -> dict[str, NDArray[np.float64]]:
    """`hits` marks the lists' relevant entries, and `relevant` counts each row's relevant items."""
    hits = hits & (lists.ranks <= k)
    rows, ranks = lists.rows[hits], lists.ranks[hits]
    hits_so_far = places_in_runs(rows)

    def total(values: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.bincount(rows, values, len(relevant)).astype(np.float64)

    found = total(np.ones(len(rows)))
    depth = min(k, int(relevant.max()))
    ideal = np.cumsum(1 / np.log2(np.arange(depth) + 2))[np.minimum(relevant, depth) - 1]
    return {
        "recall": found / relevant,
        "ndcg": total(1 / np.log2(ranks + 1)) / ideal,
        "precision": found / k,
        "map": total(hits_so_far / ranks) / relevant,
        "mrr": total((hits_so_far == 1) / ranks),
        "hit_rate": np.minimum(found, 1),
    }


def exposure(lists: Lists, n_items: int, k: int) -> NDArray[np.int64]:
    """The number of top-k lists that each item is in."""
    return np.bincount(lists.items[lists.ranks <= k], minlength=n_items)[:n_items]


def coverage(shown: NDArray[np.int64]) -> float:
    return float(np.count_nonzero(shown) / len(shown))


def gini(shown: NDArray[np.int64]) -> float:
    """0 if every item is shown equally often, and near 1 if a few items fill every list."""
    places = 2 * np.arange(len(shown)) + 1.0 - len(shown)
    return float(places @ np.sort(shown) / (len(shown) * max(shown.sum(), 1)))


def novelty(shown: NDArray[np.int64], shares: NDArray[np.floating]) -> float:
    """The mean, over listed items, of −log₂ of the share of users who had the item."""
    return float(shown @ -np.log2(shares) / max(shown.sum(), 1))
