"""Objectives that compare two views of the same nodes."""

import math
from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import softplus

from twinrec.nn.batch import PAIR_SIDES, Batch, Side
from twinrec.nn.clusters import k_means
from twinrec.nn.losses import Nodes, Objective, Temperature
from twinrec.nn.network import View
from twinrec.nn.pairwise import pairwise_logsumexp, unit
from twinrec.nn.views import Layer, Table


class Contrast(Objective):
    """InfoNCE between two views, over distinct users plus over distinct items (TwinCL, eq. 8).

    With no target, or one that equals the anchor, the target is a second draw of the anchor.
    """

    structure: ClassVar[tuple[str, ...]] = ("target",)

    anchor: View
    target: View | None = None
    temperature: Temperature = 0.2
    nodes: Nodes = "both"

    def __call__(self, batch: Batch) -> Tensor:
        target = self.target or self.anchor
        if target == self.anchor:
            target = replace(target, draw=target.draw + 1)
        losses = []
        for side in PAIR_SIDES if self.nodes == "both" else (self.nodes,):
            weights = batch.distinct_weights(side)
            views = batch.unit_rows(self.anchor, side), batch.unit_rows(target, side)
            losses.append(vecdot(weights, self._losses(batch, *views, weights)) / weights.sum(1))
        return torch.stack(losses).sum(0).mean()

    def _losses(self, batch: Batch, anchors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        others = pairwise_logsumexp(anchors, targets, 1 / self.temperature, weights, batch.dtype)
        return softplus(others - vecdot(anchors, targets) / self.temperature)


class SymmetricContrast(Contrast):
    """Each view against the other, with both views' other rows as negatives (GCL+DCL, eq. 7-9)."""

    def _losses(self, batch: Batch, anchors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        both, scale = torch.cat([anchors, targets], dim=1), 1 / self.temperature
        others = pairwise_logsumexp(both, both, scale, weights.repeat(1, 2), batch.dtype, 2)
        own = vecdot(anchors, targets) * scale
        return softplus(others.unflatten(1, (2, -1)) - own[:, None]).sum(1)


class Structure(Objective):
    """A layer against layer 0, over all nodes of the kind, summed over the batch (NCL)."""

    anchor: View = Layer(2)
    temperature: Temperature = 0.05
    items: float = Field(default=1.5, ge=0, description="The weight of the items' term, α.")
    sampled: bool = Field(default=False, description="Let a block's nodes stand for all nodes.")

    def __call__(self, batch: Batch) -> Tensor:
        users, items = (self._nce(batch, side).mean() for side in PAIR_SIDES)
        return (users + self.items * items) * batch.stands_for

    def _nce(self, batch: Batch, side: Side) -> Tensor:
        anchors, targets = batch.unit_rows(self.anchor, side), batch.unit_rows(Table(), side)
        scale = 1 / self.temperature
        own: Tensor = vecdot(anchors, targets) * scale
        if self.sampled:
            weights = batch.distinct_weights(side, among=math.inf)
            return softplus(pairwise_logsumexp(anchors, targets, scale, weights, batch.dtype) - own)
        everyone = batch.unit_rows(Table(), "all_users" if side == "users" else "all_items")
        return _logsumexp_all(batch, anchors, everyone, scale) - own


class Prototypes(Objective):
    """Layer 0 against its k-means centroid, over all centroids, summed over the batch (NCL)."""

    clusters: int = Field(default=2000, ge=1, description="Centroids of users, and of items.")
    temperature: Temperature = 0.05
    from_epoch: int = Field(default=20, ge=0, description="The epochs that pass without it.")

    def __call__(self, batch: Batch) -> Tensor:
        if batch.network.epoch < self.from_epoch:
            return batch.network.table.new_zeros(())
        users, items = (self._nce(batch, side).mean() for side in PAIR_SIDES)
        return (users + items) * batch.stands_for

    def _nce(self, batch: Batch, side: Side) -> Tensor:
        network = batch.network
        names = f"{self!r}.{side}.centroids", f"{self!r}.{side}.clusters"

        def refit() -> None:
            points = network.graph.sides(network.table.detach())[side == "items"]
            centroids, clusters = k_means(points, self.clusters, network.draws, batch.dtype)
            network.memory.update(zip(names, (unit(centroids), clusters), strict=True))

        if network.step == 0:
            network.once_a_step(names, refit)
        centroids, clusters = (network.memory[name] for name in names)
        rows, scale = batch.unit_rows(Table(), side), 1 / self.temperature
        positions = batch.nodes(side) - (network.graph.n_users if side == "items" else 0)
        own: Tensor = vecdot(rows, centroids[clusters[positions]]) * scale
        return _logsumexp_all(batch, rows, centroids[None], scale) - own


def _logsumexp_all(batch: Batch, rows: Tensor, keys: Tensor, scale: float) -> Tensor:
    """Every block's rows against the one set of keys, of shape (1, keys, dim)."""
    queries = rows.flatten(0, 1)[None]
    return pairwise_logsumexp(queries, keys, scale, dtype=batch.dtype, own=0).view(rows.shape[:2])
