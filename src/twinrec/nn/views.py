"""Views: the ways in which one step can see every node."""

from dataclasses import replace
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from twinrec.errors import TwinrecError
from twinrec.nn.draws import Draws
from twinrec.nn.encoders import Layered
from twinrec.nn.graph import Graph
from twinrec.nn.network import Encoder, Network, View
from twinrec.nn.parts import Range


class Main(View):
    """The encoder's output, which is also what the trained model ranks by."""

    def __call__(self, network: Network) -> Tensor:
        return (network.but() if self.draw else network).encode()


class Table(View):
    """The parameters themselves: layer 0."""

    def __call__(self, network: Network) -> Tensor:
        return network.table


class Layer(View):
    """One layer of the pass that gives `Main`."""

    number: int = Field(default=1, ge=1, description="The layer, l.")

    def __call__(self, network: Network) -> Tensor:
        encoder = _layered(network.encoder, self)
        if self.number > encoder.layers:
            raise TwinrecError(f"layer.number is {self.number}, above layers ({encoder.layers})")
        return encoder.at_layer(network, self.number)


class Twin(View):
    """A view of a moving average of the parameters, with no gradient (TwinCL, eq. 5)."""

    momentum: Annotated[float, Range(0, 0.99)] = Field(
        default=0.9, ge=0, lt=1, description="The share of the twin that a step keeps, β."
    )
    of: View = Main()

    def __call__(self, network: Network) -> Tensor:
        # A linear encoder commutes with the average, so average its outputs and save a pass.
        if network.encoder.is_linear and self.of == Main():
            return self._average(network, "output", network.vectors(Main()))
        network.vectors(self.of)  # Creates any weights.
        table = self._average(network, "table", network.table)
        weights = {name: self._average(network, name, w) for name, w in network.weights.items()}
        with torch.no_grad():
            return replace(self.of, draw=self.of.draw + 1)(
                network.but(table=table, weights=weights)
            )

    def _average(self, network: Network, name: str, latest: Tensor) -> Tensor:
        name, latest = f"{self!r}.{name}", latest.detach().float()
        if name not in network.memory:
            network.memory[name] = latest.clone()
        return network.memory[name].lerp_(latest, 1 - self.momentum)


class Noise(View):
    """A pass with ε · sign(e) · n / ‖n‖ added after each layer, n uniform (SimGCL)."""

    size: Annotated[float, Range(0.01, 0.5)] = Field(
        default=0.1, ge=0, description="The noise's length, ε."
    )

    def __call__(self, network: Network) -> Tensor:
        noisy = network.but(encoder=replace(_layered(network.encoder, self), noise=self.size))
        if not network.encoder.is_linear:
            return noisy.encode()
        # Noise has no gradient, so a linear encoder's views share the main backward pass.
        main = network.vectors(Main())
        with torch.no_grad():
            offset = noisy.encode().float() - main
        return main + offset


class GraphDrop(View):
    """The encoder on a graph that has lost some edges and is normalised again."""

    structure: ClassVar[tuple[str, ...]] = (*View.structure, "encoder")

    rate: Annotated[float, Range(0.05, 0.7)] = Field(
        default=0.1, ge=0, le=1, description="The chance to be dropped."
    )
    each_step: bool = Field(default=False, description="Draw each step, and not each epoch.")
    each_layer: bool = Field(default=False, description="Draw for each layer: a random walk.")
    random_rate: bool = Field(default=False, description="Draw the rate too, from 0 to `rate`.")
    encoder: Encoder | None = None  # In place of the model's own.

    def drop(self, graph: Graph, draws: Draws, rate: float) -> Graph:
        raise NotImplementedError

    def __call__(self, network: Network) -> Tensor:
        encoder = self.encoder or network.encoder

        def draw(draws: Draws) -> tuple[Graph, ...]:
            count = max(_layered(encoder, self).layers, 1) if self.each_layer else 1
            rate = self.rate * (draws.fraction() if self.random_rate else 1)
            return tuple(self.drop(network.graph, draws, rate) for _ in range(count))

        graphs = draw(network.draws) if self.each_step else network.once_an_epoch(repr(self), draw)
        layer_graphs = graphs if self.each_layer else ()
        return network.but(encoder=encoder, graph=graphs[0], layer_graphs=layer_graphs).encode()


class EdgeDrop(GraphDrop):
    """Drops each edge by itself (SGL; GCL+DCL, section 4.2)."""

    def drop(self, graph: Graph, draws: Draws, rate: float) -> Graph:
        return graph.keeping_edges(draws.keep([graph.n_pairs], rate))


class NodeDrop(GraphDrop):
    """Drops all the edges of some nodes (SGL)."""

    def drop(self, graph: Graph, draws: Draws, rate: float) -> Graph:
        keep = draws.keep([graph.n_nodes], rate)
        # Among ranks, items take the first draws, which are the same on all of them.
        return graph.keeping_nodes(keep.flip(0) if graph.ranks.count > 1 else keep)


def _layered(encoder: Encoder, view: View) -> Layered:
    if not isinstance(encoder, Layered):
        names = type(view).__name__, type(encoder).__name__
        raise TwinrecError("{} needs an encoder with layers, and not {}".format(*names))
    return encoder
