"""What a training summary says about a model's lists, beside `popular`."""

from collections import Counter
from typing import Any

import numpy as np

from twinrec.ranking.metrics import CUTOFFS, coverage, exposure
from twinrec.recommender.evaluation import HeldOut
from twinrec.recommender.ranker import Ranker

_SAMPLE_USERS = 500


def beside_popular(ranker: Ranker, test: HeldOut | None) -> dict[str, Any]:
    return {
        "variety": {"metrics": _variety(ranker), "popular": _variety(_popular(ranker))},
        "test": test and tested(ranker, test),
    }


def tested(ranker: Ranker, test: HeldOut) -> dict[str, Any]:
    """Metrics, whole and in groups, beside those of `popular`."""
    ours, popular = test.mark(ranker), test.mark(_popular(ranker))
    return {
        "metrics": ours.means(CUTOFFS) | test.counts,
        "groups": ours.groups(),
        "popular": popular.means(CUTOFFS) | test.counts,
        "popular_groups": popular.groups(),
    }


def _popular(ranker: Ranker) -> Ranker:
    return Ranker(ranker.history, (ranker.popular,))


def _variety(ranker: Ranker) -> dict[str, float]:
    """For a sample's top 10 with seen items left in: the items covered, and the commonest list."""
    n_users, n_items = ranker.history.shape
    users = np.linspace(0, n_users - 1, min(n_users, _SAMPLE_USERS), dtype=np.int64)
    lists = ranker.rank(users, 10, keep_seen=True)
    repeats = Counter(map(bytes, lists.items.reshape(len(users), -1)))
    return {
        "users": len(users),
        "coverage": coverage(exposure(lists, n_items, 10)),
        "same_list": max(repeats.values()) / len(users),
    }
