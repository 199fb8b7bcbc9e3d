"""What a training summary says about a model's lists, beside `popular`."""

from collections import Counter
from typing import Any

import numpy as np

from twinrec.ranking.metrics import coverage
from twinrec.recipes.closed_form import Popularity
from twinrec.recommender.evaluation import HeldOut
from twinrec.recommender.ranker import Ranker

_SAMPLE_USERS = 500


def beside_popular(ranker: Ranker, test: HeldOut | None) -> dict[str, Any]:
    popular = Ranker(ranker.history, (Popularity()(ranker.history),))
    return {
        "variety": {"metrics": _variety(ranker), "popular": _variety(popular)},
        "test": test and {"metrics": test.evaluate(ranker), "popular": test.evaluate(popular)},
    }


def _variety(ranker: Ranker) -> dict[str, float]:
    """For a sample's top 10 with seen items left in: the items covered, and the commonest list."""
    n_users, n_items = ranker.history.shape
    users = np.linspace(0, n_users - 1, min(n_users, _SAMPLE_USERS), dtype=np.int64)
    lists = ranker.rank(users, 10, keep_seen=True)
    repeats = Counter(map(bytes, lists.items.reshape(len(users), -1)))
    return {
        "users": len(users),
        "coverage": coverage(lists, n_items, 10),
        "same_list": max(repeats.values()) / len(users),
    }
