"""Objectives: from a batch to a scalar, the mean over its blocks."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import softplus

from twinrec.nn.batch import PAIR_SIDES, Batch, Side
from twinrec.nn.pairwise import logsumexp_others
from twinrec.nn.parts import Part
from twinrec.nn.views import Main, Table, View


class Objective(Part):
    """One term of the loss. Training multiplies it by `weight`, and skips it at 0."""

    weight: float = Field(default=1.0, ge=0, kw_only=True, description="Its weight in the loss.")

    def __call__(self, batch: Batch) -> Tensor:
        raise NotImplementedError


class BPR(Objective):
    """The mean of −log sigmoid(u·i − u·j), with j an unseen item (TwinCL, eq. 9)."""

    def __call__(self, batch: Batch) -> Tensor:
        gaps = batch.rows(Main(), "negatives") - batch.rows(Main(), "items")
        return softplus(vecdot(batch.rows(Main(), "users"), gaps)).mean()


class L2(Objective):
    """Half the squared length of a pair's layer-0 rows, averaged over pairs."""

    negatives: bool = Field(default=True, description="Whether the drawn negative's row counts.")

    def __call__(self, batch: Batch) -> Tensor:
        sides: tuple[Side, ...] = (*PAIR_SIDES, "negatives") if self.negatives else PAIR_SIDES
        rows = [batch.rows(Table(), side) for side in sides]
        return torch.stack([vecdot(side, side).mean() for side in rows]).sum() / 2


class AlignUniform(Objective):
    """Alignment + γ · the mean of the users' and the items' uniformity (TwinCL, eq. 3 and 4)."""

    uniformity: float = Field(default=1.0, ge=0, description="The weight of uniformity, γ.")

    def __call__(self, batch: Batch) -> Tensor:
        users, items = (batch.unit_rows(Main(), side) for side in PAIR_SIDES)
        alignment: Tensor = 2 - 2 * vecdot(users, items).mean()
        if batch.size == 1:
            return alignment
        spread = _uniformity(users, batch.dtype) + _uniformity(items, batch.dtype)
        return alignment + self.uniformity * spread / 2


def _uniformity(points: Tensor, dtype: torch.dtype) -> Tensor:
    """The log of the mean of exp(−2‖x − y‖²) = exp(4 x·y − 4) over a block's pairs of rows."""
    size = points.shape[1]
    log_sum = logsumexp_others(points, points.detach(), 4, dtype=dtype).logsumexp(1).mean()
    # The sum is symmetric, so the gradient through the keys equals the one through the queries.
    return 2 * log_sum - log_sum.detach() - 4 - math.log(size * (size - 1))


class Contrast(Objective):
    """InfoNCE between two views, over distinct users plus over distinct items (TwinCL, eq. 8)."""

    anchor: View
    target: View
    temperature: float = Field(default=0.2, ge=1e-3, description="What divides the cosines, τ.")

    def __call__(self, batch: Batch) -> Tensor:
        return self._nce(batch, "users") + self._nce(batch, "items")

    def _nce(self, batch: Batch, side: Side) -> Tensor:
        anchors, targets = batch.unit_rows(self.anchor, side), batch.unit_rows(self.target, side)
        weights = batch.distinct_weights(side)
        own = vecdot(anchors, targets) / self.temperature
        others = logsumexp_others(anchors, targets, 1 / self.temperature, weights, batch.dtype)
        losses: Tensor = vecdot(weights, softplus(others - own)) / weights.sum(1)
        return losses.mean()
