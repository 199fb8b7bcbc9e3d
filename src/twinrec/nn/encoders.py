"""Encoders: from a graph and a table of parameters to a vector for each node."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import leaky_relu, relu

from twinrec.errors import TwinrecError
from twinrec.nn.graph import Graph
from twinrec.nn.network import Encoder, Network
from twinrec.nn.pairwise import unit
from twinrec.nn.parts import Range


class Layered(Encoder):
    """Applies `layer` again and again. The output is the last layer, unless a subclass says."""

    layers: Annotated[int, Range(1, 4)] = Field(
        default=3, ge=0, le=16, description="Rounds of propagation, L."
    )
    dropout: Annotated[float, Range(0, 0.5)] = Field(
        default=0, ge=0, lt=1, kw_only=True, description="Message dropout after each layer."
    )
    noise: Annotated[float, Range(0.01, 0.5)] = Field(
        default=0, ge=0, kw_only=True, description="The length of the noise after each layer, ε."
    )

    def __call__(self, network: Network) -> Tensor:
        return self.at_layer(network, self.layers)

    def layer(self, network: Network, graph: Graph, vectors: Tensor, number: int) -> Tensor:
        """Return layer `number`, from 1, given the one before it."""
        raise NotImplementedError

    def at_layer(self, network: Network, number: int) -> Tensor:
        """Return a layer of this step's pass. Layer 0 is the table."""

        def compute() -> Tensor:
            if number == 0:
                return network.table.to(network.graph.dtype)
            graph = network.layer_graphs[number - 1] if network.layer_graphs else network.graph
            vectors = self.layer(network, graph, self.at_layer(network, number - 1), number)
            return self._perturb(network, vectors) if network.training else vectors

        return network.once_a_step((self, number), compute)

    def side_by_side(self, network: Network) -> Tensor:
        return torch.cat([self.at_layer(network, each) for each in range(self.layers + 1)], dim=1)

    def _perturb(self, network: Network, vectors: Tensor) -> Tensor:
        if self.noise:
            noise = network.draws.levels(vectors.shape).to(vectors.dtype)
            scale = self.noise / vector_norm(noise, dim=1, keepdim=True).clamp_min(1)
            vectors = vectors + noise.copysign_(vectors.detach()).mul_(scale)
        if self.dropout:
            keep = network.draws.keep(vectors.shape, self.dropout).to(vectors.dtype)
            vectors = vectors * keep.mul_(1 / (1 - self.dropout))
        return vectors


class LightGCN(Layered):
    """The mean of A^l · E over layers l (TwinCL, eq. 7). With no layers, matrix factorisation."""

    first_layer: int = Field(
        default=0, ge=-1, description="The first layer in the mean; -1 is the last layer alone."
    )

    def __post_init__(self) -> None:
        if self.first_layer > self.layers:
            raise TwinrecError(
                f"layers ({self.layers}) is below first_layer ({self.first_layer}); lower that too"
            )

    @property
    def is_linear(self) -> bool:
        return not self.layers or not (self.dropout or self.noise)

    def __call__(self, network: Network) -> Tensor:
        first = self.first_layer % (self.layers + 1)
        if self.is_linear and not network.layer_graphs:
            return network.graph.propagate(network.table, first, self.layers)
        total = self.at_layer(network, first)
        for number in range(first + 1, self.layers + 1):
            total = total + self.at_layer(network, number)
        return total if first == self.layers else total * (1 / (self.layers + 1 - first))

    def layer(self, network: Network, graph: Graph, vectors: Tensor, number: int) -> Tensor:
        return graph.propagate(vectors)

    def messages(self, network: Network) -> Tensor | None:
        if not self.layers or not _is_unchanged(self, LightGCN):
            return None
        first = self.first_layer % (self.layers + 1)
        below = max(first - 1, 0)
        share = (self.layers - below) / (self.layers + 1 - first)
        return network.graph.propagate(network.table, below, self.layers - 1) * share


class LRGCCF(Layered):
    """E ← (E + A E) W, with the layers side by side (GCL+DCL, eq. 5)."""

    transform: bool = Field(default=False, description="Whether a layer has the matrix W.")

    @property
    def is_linear(self) -> bool:
        return not (self.transform or self.dropout or self.noise)

    def __call__(self, network: Network) -> Tensor:
        return self.side_by_side(network)

    def layer(self, network: Network, graph: Graph, vectors: Tensor, number: int) -> Tensor:
        vectors = vectors + graph.propagate(vectors)
        return network.linear(f"layer{number}.w", vectors) if self.transform else vectors

    def messages(self, network: Network) -> Tensor | None:
        if not self.layers or not _is_unchanged(self, LRGCCF):
            return None
        sums = [torch.zeros_like(network.table)]
        for number in range(1, self.layers + 1):
            total = sums[-1] + self.at_layer(network, number - 1)
            sums.append(network.linear(f"layer{number}.w", total) if self.transform else total)
        return torch.cat(sums, dim=1)


class GCN(Layered):
    """E ← σ(Â E W), with self-loops in Â and no σ in the last layer (Kipf and Welling, 2017)."""

    def layer(self, network: Network, graph: Graph, vectors: Tensor, number: int) -> Tensor:
        own = 1 / (graph.degrees + 1)
        messages = graph.scaled(own.sqrt()).propagate(vectors)
        vectors = network.linear(f"layer{number}.w", messages + vectors * own.to(vectors.dtype))
        return vectors if number == self.layers else relu(vectors)


class GCMC(Layered):
    """σ(A E W₂) W₁, once (GCL+DCL, eq. 1)."""

    layers: int = Field(default=1, ge=1, le=1, description="Always one.")

    def layer(self, network: Network, graph: Graph, vectors: Tensor, number: int) -> Tensor:
        return network.linear("w1", relu(network.linear("w2", graph.propagate(vectors))))


class PinSage(Layered):
    """E ← unit(σ([E, A E W₂] W₁)); the output is σ(E W₄) W₃ (GCL+DCL, eq. 2 and 3)."""

    slope: Annotated[float, Range(0, 1)] = Field(
        default=0.7, ge=0, le=1, description="The slope of σ below zero."
    )

    def __call__(self, network: Network) -> Tensor:
        hidden = network.linear("w4", self.at_layer(network, self.layers))
        return network.linear("w3", leaky_relu(hidden, self.slope))

    def layer(self, network: Network, graph: Graph, vectors: Tensor, number: int) -> Tensor:
        messages = network.linear(f"layer{number}.w2", graph.propagate(vectors))
        both = torch.cat([vectors, messages], dim=1)
        hidden = network.linear(f"layer{number}.w1", both, vectors.shape[1])
        return unit(leaky_relu(hidden, self.slope))


class NGCF(Layered):
    """E ← σ((E + A E) W₁ + (A E ⊙ E) W₂), with the layers side by side (GCL+DCL, eq. 4)."""

    def __call__(self, network: Network) -> Tensor:
        return self.side_by_side(network)

    def layer(self, network: Network, graph: Graph, vectors: Tensor, number: int) -> Tensor:
        messages = graph.propagate(vectors)
        sums = network.linear(f"layer{number}.w1", vectors + messages)
        return leaky_relu(sums + network.linear(f"layer{number}.w2", vectors * messages), 0.2)


class DMF(Encoder):
    """Two towers, over a user's row and an item's column of the matrix (Xue et al., 2017).

    The table is both towers' first matrix, so a hidden layer is a plain sum over neighbours.
    """

    table_width: ClassVar[int] = 2

    unit_inputs: bool = Field(default=False, description="Divide a row or column by √degree.")

    def __call__(self, network: Network) -> Tensor:
        graph, dim = network.graph, network.table.shape[1] // self.table_width
        plain = graph.scaled(torch.ones_like(graph.degrees))
        hidden = relu(plain.propagate(network.table.to(graph.dtype)))
        if self.unit_inputs:
            hidden = hidden * graph.degrees.clamp_min(1e-12).rsqrt().to(hidden.dtype)
        towers = zip(("users", "items"), graph.sides(hidden), strict=True)
        return torch.cat([network.linear(*tower, dim, bias=True) for tower in towers])


def _is_unchanged(encoder: Layered, kind: type[Layered]) -> bool:
    """A subclass with a formula of its own cannot inherit the messages."""
    names = "__call__", "layer", "at_layer", "side_by_side"
    return all(getattr(type(encoder), name) is getattr(kind, name) for name in names)
