"""Accuracy and coverage of ranked lists. docs/evaluation.md has the definitions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from twinrec.ranking.topk import Lists

CUTOFFS = (10, 20, 50)


def per_user_metrics(
    lists: Lists, hits: NDArray[np.bool_], relevant: NDArray[np.integer], k: int
) -> dict[str, NDArray[np.float64]]:
    """`hits` marks the lists' relevant entries, and `relevant` counts each row's relevant items."""
    hits = hits & (lists.ranks <= k)
    rows, ranks = lists.rows[hits], lists.ranks[hits]
    hits_so_far = np.arange(1, len(rows) + 1) - rows.searchsorted(rows)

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


def coverage(lists: Lists, n_items: int, k: int) -> float:
    return float(np.count_nonzero(np.bincount(lists.items[lists.ranks <= k])) / n_items)


def mean_metrics(
    lists: Lists,
    hits: NDArray[np.bool_],
    relevant: NDArray[np.integer],
    n_items: int,
    cutoffs: Sequence[int],
) -> dict[str, float]:
    """Every metric at every cutoff, under keys such as `recall@20`."""
    means = {}
    for k in cutoffs:
        for name, values in per_user_metrics(lists, hits, relevant, k).items():
            means[f"{name}@{k}"] = float(values.mean())
        means[f"coverage@{k}"] = coverage(lists, n_items, k)
    return means
