"""k-means, on the device that trains."""

import torch
from torch import Tensor

from twinrec.nn.draws import Draws

_ROUNDS = 10
_DISTANCES_AT_ONCE = 1 << 22


def k_means(points: Tensor, count: int, draws: Draws, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return at most `count` centroids, by Lloyd's rounds, and the cluster of each point."""
    centroids = points[draws.order(len(points))[:count]]
    parts = points.to(dtype).split(max(_DISTANCES_AT_ONCE // len(centroids), 1))
    for _ in range(_ROUNDS):
        # The nearest centroid has the largest x·c − ‖c‖²/2.
        offsets, columns = (centroids.square().sum(1) / -2).to(dtype), centroids.T.to(dtype)
        clusters = torch.cat([torch.addmm(offsets, part, columns).max(1)[1] for part in parts])
        sums = torch.zeros_like(centroids).index_add_(0, clusters, points)
        sizes = torch.zeros_like(sums[:, :1]).index_add_(
            0, clusters, torch.ones_like(points[:, :1])
        )
        centroids = torch.where(sizes > 0, sums / sizes, centroids)
    return centroids, clusters
