"""An approximate index, from FAISS. It only proposes candidates, which the model then scores."""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from twinrec.errors import TwinrecError, require_extra
from twinrec.ranking.topk import Lists, joined
from twinrec.recommender.people import People
from twinrec.recommender.ranker import Mask, Ranker
from twinrec.recommender.scorers import Vectors

_SAMPLE_USERS, _K = 1000, 10
_ITEMS_PER_CELL_TO_TRAIN = 48
_MOST_SEEN = 500  # Extra candidates, for the seen items that crowd a list.
_PEOPLE_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Index:
    """Inverted lists of item vectors in 8 bits, of which a search reads `probes`."""

    serialized: NDArray[np.uint8]
    probes: int
    recall: float = math.nan  # The share of the exact top 10 that it finds.
    speedup: float = math.nan  # For one user's top 10.

    @classmethod
    def build(cls, ranker: Ranker, vectors: Vectors, recall: float) -> Self:
        """Probe as few lists as reach `recall` on some users, and measure on others."""
        if not 0 < recall <= 1:
            raise TwinrecError(f"the recall to reach is above 0 and at most 1, not {recall}")
        faiss, items = _faiss(), np.ascontiguousarray(vectors.items)
        cells = max(min(2 * math.isqrt(len(items)), len(items) // _ITEMS_PER_CELL_TO_TRAIN), 1)
        built = faiss.index_factory(items.shape[1], f"IVF{cells},SQ8", faiss.METRIC_INNER_PRODUCT)
        built.cp.max_points_per_centroid, built.cp.min_points_per_centroid = (
            _ITEMS_PER_CELL_TO_TRAIN,
            1,
        )
        built.train(items)
        built.add(items)
        index = cls(faiss.serialize_index(built), 1)

        users = np.random.default_rng(0).permutation(ranker.history.shape[0])[: 2 * _SAMPLE_USERS]
        tuning, measuring = (People(half, ranker.history) for half in (users[::2], users[1::2]))
        measuring = measuring if len(measuring) else tuning
        exact = ranker.rank(tuning, _K)
        while index._finds(ranker, vectors, tuning, exact) < recall and index.probes < cells:
            index = index._probing(min(math.ceil(index.probes * 1.4), cells))
        found = index._finds(ranker, vectors, measuring, ranker.rank(measuring, _K))
        return replace(index, recall=found, speedup=index._speedup(ranker, vectors, measuring))

    def rank(
        self,
        ranker: Ranker,
        vectors: Vectors,
        people: People,
        k: int,
        keep_seen: bool = False,
        denied: Mask | None = None,
    ) -> Lists:
        """Someone with no history, or whose candidates run out, gets the exact list."""
        parts = []
        for rows in np.array_split(np.arange(len(people)), len(people) // _PEOPLE_AT_ONCE + 1):
            block = people.take(rows)
            seen = 0 if keep_seen else max(map(len, block.seen()), default=0)
            width = min(2 * k + 10 + min(seen, _MOST_SEEN), len(vectors.items))
            _, candidates = self._searcher.search(vectors.of(block), width, params=self._settings)
            others = (scorer.propose(block, width) for scorer in ranker.scorers)
            candidates = np.sort(np.hstack([candidates, *others]))
            candidates[:, 1:][candidates[:, 1:] == candidates[:, :-1]] = -1
            candidates.sort(axis=1)
            lists = ranker.rank_among(block, candidates, k, keep_seen, denied)
            is_short = (np.bincount(lists.rows, minlength=len(rows)) < k) | block.is_blank
            parts.append(lists.select(~is_short[lists.rows]).of_rows(rows))
            if len(short := np.flatnonzero(is_short)):
                parts.append(
                    ranker.rank(block.take(short), k, keep_seen, denied).of_rows(rows[short])
                )
        return joined(parts)

    @cached_property
    def _searcher(self) -> Any:
        return _faiss().deserialize_index(self.serialized)

    @cached_property
    def _settings(self) -> Any:
        return _faiss().SearchParametersIVF(nprobe=self.probes)

    def _probing(self, probes: int) -> Self:
        other = replace(self, probes=probes)
        vars(other)["_searcher"] = self._searcher
        return other

    def _finds(self, ranker: Ranker, vectors: Vectors, people: People, exact: Lists) -> float:
        return self.rank(ranker, vectors, people, _K).share_of(exact)

    def _speedup(self, ranker: Ranker, vectors: Vectors, people: People) -> float:
        alone = [people.take(np.array([row])) for row in range(min(len(people), 50))]
        medians = []
        for rank in (
            lambda one: ranker.rank(one, _K),
            lambda one: self.rank(ranker, vectors, one, _K),
        ):
            marks = [time.perf_counter(), *(rank(one) and time.perf_counter() for one in alone)]
            medians.append(np.median(np.diff(marks)))
        return float(medians[0] / medians[1])


def _faiss() -> Any:
    require_extra("an index", "index", "faiss")
    import faiss

    return faiss
