"""Scoring vectors on the card that trained them, so that only the lists come back."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from twinrec.ranking.topk import EXCLUDED, Lists, Positions, require_length
from twinrec.recommender.people import People
from twinrec.recommender.ranker import Mask, Ranker
from twinrec.recommender.scorers import Scorer, Vectors

_SCORES_AT_ONCE = 1 << 28


@dataclass(frozen=True, eq=False)
class DeviceRanker(Ranker):
    """For evaluation. The device's own selection orders equal scores as it likes."""

    device: torch.device

    def rank(
        self, who: Positions | People, k: int, keep_seen: bool = False, denied: Mask | None = None
    ) -> Lists:
        (vectors,) = self.scorers
        if isinstance(who, People) or denied is not None or not isinstance(vectors, Vectors):
            return super().rank(who, k, keep_seen, denied)
        items = torch.tensor(vectors.items, device=self.device)
        k, size = min(require_length(k), len(items)), max(_SCORES_AT_ONCE // len(items), 1)
        best = []
        for users in np.split(who, range(size, len(who), size)):
            scores = torch.tensor(vectors.users[users], device=self.device) @ items.T
            if not keep_seen:
                seen = torch.tensor(np.stack(self.history[users].nonzero()), device=self.device)
                scores[seen[0], seen[1]] = EXCLUDED
            best.append(scores.topk(k))
        values, found = (torch.cat(each).cpu().numpy() for each in zip(*best, strict=True))
        rows, places = np.nonzero(values > EXCLUDED)
        return Lists(rows, places + 1, found[rows, places], values[rows, places])


def ranker_on(
    device: torch.device, history: sparse.csr_array, scorers: tuple[Scorer, ...]
) -> Ranker:
    is_on_device = device.type != "cpu" and len(scorers) == 1
    return DeviceRanker(history, scorers, device) if is_on_device else Ranker(history, scorers)
