"""The user-item graph, and the one propagation over it."""

import copy
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from twinrec.errors import TwinrecError
from twinrec.nn.ranks import ALONE, Ranks

_MOST_PAIRS = 2**30 - 1  # Each is two edges, and an offset has 32 bits.


def by_degree(
    matrix: sparse.csr_array, ranks: Ranks = ALONE
) -> tuple[sparse.csr_array, NDArray[np.intp]]:
    """Reorder the matrix for speed. Also return the node that each user, then item, has become.

    Hubs end up side by side in the cache, and at the two ends of the table, which shares the
    edges evenly between threads. That takes a quarter off a product.
    """
    users = np.argsort(-np.diff(matrix.indptr), kind="stable")
    counts = torch.from_numpy(np.bincount(matrix.indices, minlength=matrix.shape[1]))
    items = np.argsort(ranks.sum_(counts).numpy(), kind="stable")
    nodes = np.argsort(np.concatenate([users, items + len(users)]))
    return matrix[users].tocsc()[:, items].tocsr(), nodes


class Graph:
    """The symmetrically normalised adjacency A = D^-½ B D^-½. Nodes are users, then items.

    Products read `dtype`, and accumulate in float32. Inside them, row 0 is a spare row of zeros:
    a dropped edge points there, which is faster than weighing it by 0 or taking it out.

    Among several ranks, the matrix has this rank's users, and an item's sum is over all ranks.
    """

    def __init__(
        self,
        matrix: sparse.csr_array,
        device: torch.device,
        dtype: torch.dtype,
        ranks: Ranks = ALONE,
    ) -> None:
        if matrix.nnz > _MOST_PAIRS:
            raise TwinrecError(
                f"one process trains on at most {_MOST_PAIRS:,} pairs; share them among more ranks"
            )
        self.ranks = ranks
        self.n_users, self.n_items = matrix.shape
        self.n_nodes = self.n_users + self.n_items
        self.n_pairs = matrix.nnz
        self.dtype = dtype

        by_item = matrix.tocsc()
        neighbours = np.concatenate([matrix.indices + self.n_users, by_item.indices]) + 1
        offsets = np.concatenate([[0], matrix.indptr[:-1], by_item.indptr + matrix.nnz])
        weights = np.concatenate([matrix.data, by_item.data])
        degrees = np.concatenate([matrix.sum(axis=1), matrix.sum(axis=0)])

        self._neighbours = torch.as_tensor(neighbours, dtype=torch.int32, device=device)
        self._offsets = torch.as_tensor(offsets, dtype=torch.int32, device=device)
        # D^-½ is applied to rows and not to edges, since a plain sum is the faster kernel.
        self._weights = None if (weights == 1).all() else torch.as_tensor(weights, device=device)
        own = torch.as_tensor(degrees, dtype=torch.float32, device=device)[:, None]
        self._normalise(self.with_every_ranks_items(own))
        # Each node's chance to be an end of a sampled pair.
        self.shares = (self.degrees / self.sides(self.degrees)[1].sum()).clamp_max(1)[:, 0]

    def propagate(self, vectors: Tensor, first: int = 1, last: int = 1) -> Tensor:
        """Return the mean of A^l · vectors over l = first..last. Differentiable."""
        return cast(Tensor, _Propagate.apply(vectors, self, first, last)) if last else vectors

    def sides(self, vectors: Tensor) -> tuple[Tensor, ...]:
        """Return the users' rows and the items' rows."""
        return vectors.split_with_sizes([self.n_users, self.n_items])

    def mean_square_eigenvalue(self) -> Tensor:
        """The trace of A² over the number of nodes, with a pair's weight counted once."""
        inverse = self._scale.square()
        diagonal = (inverse * self._sum_neighbours(inverse.to(self.dtype)))[1:]
        return self.dot(diagonal, ones := torch.ones_like(diagonal)) / self.dot(ones, ones)

    def dot(self, left: Tensor, right: Tensor) -> Tensor:
        """The sum of two tables' products, over the nodes of every rank."""
        pairs = zip(self.sides(left), self.sides(right), strict=True)
        users, items = (torch.linalg.vecdot(*pair).sum() for pair in pairs)
        return self.ranks.sum_(users + items / self.ranks.count)

    def with_every_ranks_items(self, rows: Tensor) -> Tensor:
        """Sum the items' rows, which are the last, over the ranks. In place."""
        self.ranks.sum_(rows[-self.n_items :])
        return rows

    def scaled(self, scale: Tensor) -> Self:
        """Return the graph S B S, where the diagonal of S is `scale`, of shape (nodes, 1)."""
        graph = copy.copy(self)
        graph._scale = pad(scale, (0, 0, 1, 0))
        return graph

    def keeping_edges(self, keep: Tensor) -> Self:
        """Return the graph of the pairs, in the matrix's order, at which `keep` is 1 and not 0."""
        both_ways = torch.cat([keep, keep.index_select(0, self._pairs_by_item)])
        graph = copy.copy(self)
        graph._neighbours = self._neighbours * both_ways
        ones = pad(torch.ones_like(self.degrees, dtype=self.dtype), (0, 0, 1, 0))
        graph._normalise(graph._sum_neighbours(ones)[1:].float())
        return graph

    def keeping_nodes(self, keep: Tensor) -> Self:
        """Return the graph of the pairs that have both ends where `keep` is 1 and not 0."""
        ends = pad(keep, (1, 0)).index_select(0, self._neighbours)
        items, users_by_item = ends.split(self.n_pairs)
        users = torch.empty_like(items).index_copy_(0, self._pairs_by_item.long(), users_by_item)
        return self.keeping_edges(users * items)

    @cached_property
    def _pairs_by_item(self) -> Tensor:
        return self._neighbours[: self.n_pairs].argsort(stable=True).int()

    def _normalise(self, degrees: Tensor) -> None:
        self.degrees = degrees  # (nodes, 1)
        self._scale = pad(torch.where(degrees > 0, degrees.rsqrt(), 0), (0, 0, 1, 0))

    def _mean_of_powers(self, vectors: Tensor, first: int, last: int) -> Tensor:
        # Horner's rule on D^-½ · vectors, where one layer is D^-1 B.
        inward, between, outward = (
            factor.to(self.dtype)
            for factor in (self._scale, self._scale.square(), self._scale / (last - first + 1))
        )
        start = vectors.new_empty((len(inward), vectors.shape[1]), dtype=self.dtype)
        start[0] = 0
        rows = vectors if vectors.dtype == self.dtype else start[1:].copy_(vectors)
        torch.mul(rows, inward[1:], out=start[1:])
        total = self._sum_neighbours(start)
        for layer in range(last - 1, 0, -1):
            if layer >= first:
                torch.addcmul(start, total, between, out=total)
            else:
                total.mul_(between)
            total = self._sum_neighbours(total)
        total = total.mul_(outward)[1:].to(vectors.dtype)
        return total.add_(vectors, alpha=1 / (last + 1)) if first == 0 else total

    def _sum_neighbours(self, vectors: Tensor) -> Tensor:
        # A CSR product, and several times faster than torch.sparse.mm on a CPU.
        sums = embedding_bag(
            self._neighbours,
            vectors,
            self._offsets,
            mode="sum",
            per_sample_weights=None if self._weights is None else self._weights.to(self.dtype),
            include_last_offset=True,
        )
        return self.with_every_ranks_items(sums)


class _Propagate(torch.autograd.Function):
    """A is symmetric, so the gradient is the same product again and nothing is stored."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, graph: Graph, first: int, last: int) -> Tensor:
        ctx.product = graph, first, last
        return graph._mean_of_powers(vectors, first, last)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        graph, first, last = ctx.product
        return graph._mean_of_powers(gradient, first, last), None, None, None
