"""The one routine behind every in-batch loss: a log-sum-exp over similarities."""

import math
from typing import Any, cast

import torch
from torch import Tensor

# Above this scale, exponentials need a shift to stay in range and logits need float32's digits.
_SHARP = 30


def unit(rows: Tensor) -> Tensor:
    """Scale rows to length one. A row of zeros stays so, and has no gradient."""
    squares: Tensor = torch.linalg.vecdot(rows, rows)
    return rows * torch.where(squares > 1e-24, squares, math.inf).rsqrt()[..., None]


def pairwise_logsumexp(
    queries: Tensor,
    keys: Tensor,
    scale: float,
    weights: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    own: int = 1,
) -> Tensor:
    """For each row k of each block, log Σ_j weights_j · exp(scale · queries_k · keys_j).

    `queries` and `keys` are unit rows of shape (blocks, rows, dim); `weights` and the result are
    (blocks, rows). The products run in `dtype`.

    The keys are `own` runs of equal length, such as users and then items, and the sum leaves out
    the query's own place in each. So 1 is the sum over j ≠ k, and 0 the sum over all keys. An
    empty sum gives a very negative, finite result with no gradient.
    """
    dtype = dtype if scale <= _SHARP else torch.float32
    return cast(Tensor, _LogSumExp.apply(queries, keys, scale, weights, dtype, own))


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        scale: float,
        weights: Tensor | None,
        dtype: torch.dtype,
        own: int,
    ) -> Tensor:
        limits = torch.finfo(torch.float32)
        queries, keys = queries.to(dtype), keys.to(dtype)
        # Base 2, because exp2 is up to four times as fast as exp.
        bias = keys.new_zeros(()) if weights is None else weights.log2().to(dtype)[:, None, :]
        logits = torch.baddbmm(
            bias, queries, keys.mT, beta=int(weights is not None), alpha=scale / math.log(2)
        )
        if own:
            size = keys.shape[1] // own
            logits.view(len(keys), -1, size, own, size).diagonal(dim1=2, dim2=4).fill_(-math.inf)
        shift: Tensor | float = 0.0
        if scale > _SHARP:
            peaks = logits.amax(2).clamp_min_(limits.min)
            logits.sub_(peaks[..., None])
            shift = peaks * math.log(2)
        terms = logits.exp2_()
        totals = terms.sum(2).float().clamp_min_(limits.tiny**0.5)

        # The gradient at a query is a mean of keys: take it now, while the terms are in cache.
        ctx.key_sums = terms @ keys if ctx.needs_input_grad[0] else None
        ctx.for_keys = (terms, queries) if ctx.needs_input_grad[1] else None
        ctx.slopes = scale / totals
        return totals.log() + shift

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        slopes = (gradient * ctx.slopes)[..., None]
        at_queries = at_keys = None
        if ctx.key_sums is not None:
            at_queries = ctx.key_sums.float() * slopes
        if ctx.for_keys is not None:
            terms, queries = ctx.for_keys
            # This way round, since bmm copies a transposed left operand.
            at_keys = ((queries * slopes).to(terms.dtype).mT @ terms).mT.contiguous().float()
        return at_queries, at_keys, None, None, None, None
