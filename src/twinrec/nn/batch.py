"""What an objective sees: a few blocks of pairs, and their rows in any view."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, cast, get_args

import torch
from torch import Tensor

from twinrec.errors import TwinrecError
from twinrec.nn.network import Network, View
from twinrec.nn.pairwise import unit

Side = Literal["users", "items", "negatives", "all_users", "all_items"]
PAIR_SIDES: tuple[Side, Side] = ("users", "items")


class Batch:
    """Blocks of (user, item) pairs. In-batch negatives come from a row's own block.

    A block stands for a batch of `stands_for` pairs. Rows are cut off from the encoder's autograd
    graph, so that many batches can share one propagation; `gradients` hands back what they got.
    """

    def __init__(
        self,
        network: Network,
        users: Tensor,
        items: Tensor,
        draw_negatives: Callable[[Tensor, Tensor], Tensor],
        stands_for: int,
    ) -> None:
        self.network = network
        self.users = users  # Node numbers, of shape (blocks, size), like the other sides.
        self.items = items
        self.size = users.shape[1]
        self.stands_for = stands_for
        self.dtype = network.dtype  # For matrix products.
        self._draw_negatives = draw_negatives
        self._rows: dict[tuple[Tensor, Side], Tensor] = {}
        self._unit_rows: dict[Tensor, Tensor] = {}

    @cached_property
    def negatives(self) -> Tensor:
        """For each pair, a uniformly drawn item that its user has not seen."""
        return self._draw_negatives(self.users, self.items)

    def nodes(self, side: Side) -> Tensor:
        """Return a side's node numbers. All the users, or all the items, are one block."""
        if side in ("all_users", "all_items"):
            graph = self.network.graph
            everyone = torch.arange(graph.n_nodes, device=self.users.device)
            return graph.sides(everyone)[side == "all_items"][None]
        if side not in get_args(Side):
            raise TwinrecError(f"a side is one of {', '.join(get_args(Side))}; not {side!r}")
        return cast(Tensor, getattr(self, side))

    def rows(self, view: View, side: Side) -> Tensor:
        """Return the view's vectors of one side, of shape (blocks, size, dim)."""
        vectors = self.network.vectors(view)
        if (vectors, side) not in self._rows:
            nodes = self.nodes(side)
            rows = vectors.detach().index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
            self._rows[vectors, side] = rows.float().requires_grad_(vectors.requires_grad)
        return self._rows[vectors, side]

    def unit_rows(self, view: View, side: Side) -> Tensor:
        """Return `rows`, scaled to length one."""
        rows = self.rows(view, side)
        if rows not in self._unit_rows:
            self._unit_rows[rows] = unit(rows)
        return self._unit_rows[rows]

    def distinct_weights(self, side: Side, among: float | None = None) -> Tensor:
        """Weigh rows so that a sum over a block estimates one over a batch's distinct nodes.

        A repeat weighs 0. A first occurrence weighs the node's chance to be in a batch over its
        chance to be in a block, which is 1 when the two are the same size. `among` is another
        size for the batch.
        """
        nodes = self.nodes(side)
        ordered, order = nodes.sort(stable=True)
        is_first = ordered.diff(prepend=ordered[:, :1] - 1) != 0
        is_first = torch.empty_like(is_first).scatter_(1, order, is_first)
        log_absent = torch.log1p(-self.network.graph.shares[nodes])
        in_batch = ((among or self.stands_for) * log_absent).expm1()
        return is_first * in_batch / (self.size * log_absent).expm1()

    def gradients(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """After a backward pass, yield a view's vectors, node numbers, and those rows' gradient."""
        for (vectors, side), rows in self._rows.items():
            if rows.grad is not None:
                yield vectors, self.nodes(side).flatten(), rows.grad.flatten(0, 1)
