"""Drawing pairs and negatives, on the device that trains."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


class Sampler:
    """Gives pairs as node numbers, in which items follow users."""

    def __init__(self, matrix: sparse.csr_array, generator: torch.Generator) -> None:
        self._n_users, self._n_items = matrix.shape
        self._generator = generator
        self._device = generator.device
        self._starts = torch.as_tensor(matrix.indptr, dtype=torch.int64, device=self._device)
        users = np.repeat(np.arange(self._n_users, dtype=np.int32), np.diff(matrix.indptr))
        pairs = np.stack([users, matrix.indices + self._n_users], axis=1)
        self._pairs = torch.as_tensor(pairs, dtype=torch.int32, device=self._device)
        self._weight_so_far = None
        if (matrix.data != 1).any():
            totals = np.cumsum(matrix.data, dtype=np.float64)
            self._weight_so_far = torch.as_tensor(totals / totals[-1], device=self._device)

    def epoch(self) -> Tensor:
        """Return the pairs' numbers, shuffled: each once, or in proportion to its weight."""
        count = len(self._pairs)
        order = torch.randperm(
            count, generator=self._generator, device=self._device, dtype=torch.int32
        )
        if self._weight_so_far is None:
            return order
        # Evenly spaced draws, so that a pair comes within one of its expected number of times.
        offset = torch.rand((), generator=self._generator, device=self._device)
        points = torch.arange(count, dtype=torch.float64, device=self._device).add_(offset)
        drawn = torch.searchsorted(self._weight_so_far, points.div_(count), out_int32=True)
        return drawn.index_select(0, order)

    def pairs(self, numbers: Tensor) -> Tensor:
        """Return (pairs, 2)."""
        return self._pairs.index_select(0, numbers)

    def negatives(self, users: Tensor, items: Tensor) -> Tensor:
        """Draw an unseen item for each user, exactly and with no retries.

        A user who has seen everything gets the pair's own item, which BPR has no gradient for.
        """
        starts = self._starts[users]
        unseen = self._n_items - (self._starts[users + 1] - starts)
        draws = torch.randint(2**62, users.shape, generator=self._generator, device=self._device)
        ranks = draws % unseen.clamp_min(1)
        # The unseen item of rank r is r plus the number of seen items that come before it.
        before = torch.searchsorted(self._gaps, users * self._n_items + ranks, right=True) - starts
        return torch.where(unseen > 0, self._n_users + ranks + before, items)

    @cached_property
    def _gaps(self) -> Tensor:
        """For each pair, its user's unseen items before it, offset so that the whole is sorted."""
        users, items = self._pairs.long().unbind(1)
        places = torch.arange(len(users), device=self._device) - self._starts[users]
        return users * self._n_items + (items - self._n_users - places)
