"""Objectives: from a batch to a scalar, the mean over its blocks."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import softplus

from twinrec.nn.batch import PAIR_SIDES, Batch, Side
from twinrec.nn.network import Network, View
from twinrec.nn.pairwise import pairwise_logsumexp, unit
from twinrec.nn.parts import Around, Part, Range
from twinrec.nn.views import Main, Table, Twin

Temperature = Annotated[
    float, Field(ge=1e-3, description="What divides the cosines, τ."), Range(0.05, 1)
]
Nodes = Annotated[
    Literal["both", "users", "items"], Field(description="Whose rows: both, users or items.")
]


class Objective(Part):
    """One term of the loss. Training multiplies it by `weight`, and skips it at 0."""

    weight: Annotated[float, Around(8)] = Field(
        default=1.0, ge=0, kw_only=True, description="Its weight in the loss."
    )

    def __call__(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def deliver(self, network: Network, vectors: Tensor) -> Tensor:
        """Return the vectors to rank by, given the encoder's."""
        return vectors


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

    uniformity: Annotated[float, Range(0.2, 5)] = Field(
        default=1.0, ge=0, description="The weight of uniformity, γ."
    )

    def __call__(self, batch: Batch) -> Tensor:
        users, items = (batch.unit_rows(Main(), side) for side in PAIR_SIDES)
        alignment: Tensor = 2 - 2 * vecdot(users, items).mean()
        if batch.size == 1:
            return alignment
        spread = uniformity_of(users, batch.dtype) + uniformity_of(items, batch.dtype)
        return alignment + self.uniformity * spread / 2


def uniformity_of(points: Tensor, dtype: torch.dtype) -> Tensor:
    """The log of the mean of exp(−2‖x − y‖²) = exp(4 x·y − 4) over a block's pairs of rows."""
    size = points.shape[1]
    log_sum = pairwise_logsumexp(points, points.detach(), 4, dtype=dtype).logsumexp(1).mean()
    # The sum is symmetric, so the gradient through the keys equals the one through the queries.
    return 2 * log_sum - log_sum.detach() - 4 - math.log(size * (size - 1))


class Softmax(Objective):
    """Cross-entropy of a user's cosine with their item, against the batch's other items."""

    temperature: Temperature = 0.14

    def __call__(self, batch: Batch) -> Tensor:
        users, items = (batch.unit_rows(Main(), side) for side in PAIR_SIDES)
        own: Tensor = vecdot(users, items) / self.temperature
        if batch.size == 1:
            return 0 * own.sum()
        return softplus(self._log_negatives(batch, users, items, own) - own).mean()

    def _log_negatives(self, batch: Batch, users: Tensor, items: Tensor, own: Tensor) -> Tensor:
        log_sum = pairwise_logsumexp(users, items, 1 / self.temperature, dtype=batch.dtype)
        return log_sum + math.log((batch.stands_for - 1) / (batch.size - 1))


class Debiased(Softmax):
    """Against the batch's other users and items, less the false negatives (GCL+DCL, eq. 13-15)."""

    temperature: Temperature = 0.1
    prior: Annotated[float, Range(1e-5, 0.1)] = Field(
        default=1e-3, ge=0, lt=1, description="The chance that a negative is a positive, τ⁺."
    )

    def _log_negatives(self, batch: Batch, users: Tensor, items: Tensor, own: Tensor) -> Tensor:
        scale, both = 1 / self.temperature, torch.cat([users, items], dim=1)
        log_sum = pairwise_logsumexp(users, both, scale, dtype=batch.dtype, own=2)
        log_mean = log_sum - math.log(2 * batch.size - 2)
        log_g = log_mean
        if self.prior:
            # In logarithms, since exp(1/t) overflows at a sharp temperature.
            rest = -(own + math.log(self.prior) - log_mean).clamp_max(0).expm1()
            log_g = log_mean + rest.clamp_min(1e-30).log() - math.log1p(-self.prior)
            log_g = torch.where(rest > 0, log_g, -scale)
        return log_g.clamp_min(-scale) + math.log(2 * batch.stands_for - 2)


class Bootstrap(Objective):
    """4 − 2cos(q(u), i) − 2cos(q(i), u): a predictor q of the partner's target row (BUIR)."""

    view: View
    momentum: Annotated[float, Range(0.5, 0.999)] = Field(
        default=0.995, ge=0, lt=1, description="The share of the target that a step keeps."
    )

    def __call__(self, batch: Batch) -> Tensor:
        target, cosines = Twin(self.momentum, of=self.view), []
        for side, partner in PAIR_SIDES, PAIR_SIDES[::-1]:
            predicted = unit(self._predict(batch.network, batch.rows(self.view, side)))
            cosines.append(vecdot(predicted, batch.unit_rows(target, partner)).mean())
        return 4 - 2 * torch.stack(cosines).sum()

    def deliver(self, network: Network, vectors: Tensor) -> Tensor:
        """q(u)·i + u·q(i), as one dot product."""
        users, items = network.graph.sides(vectors)
        sides = [self._predict(network, users), users], [items, self._predict(network, items)]
        return torch.cat([torch.cat(side, dim=1) for side in sides])

    def _predict(self, network: Network, rows: Tensor) -> Tensor:
        return network.linear("predictor", rows, bias=True)
