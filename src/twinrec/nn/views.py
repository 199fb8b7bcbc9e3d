"""Views: the ways in which one step can see every node."""

import torch
from pydantic import Field
from torch import Tensor

from twinrec.nn.encoders import Encoder
from twinrec.nn.graph import Graph
from twinrec.nn.parts import Part


class View(Part):
    """Gives a vector for each node. Equal views are computed once a step."""

    def __call__(self, network: "Network") -> Tensor:
        raise NotImplementedError


class Network:
    """An encoder with its graph and its learnt state."""

    def __init__(self, encoder: Encoder, graph: Graph, table: Tensor) -> None:
        self.encoder = encoder
        self.graph = graph
        self.table = table
        self.memory: dict[str, Tensor] = {}  # What views carry from one step to the next.
        self._this_step: dict[View, Tensor] = {}

    def vectors(self, view: View) -> Tensor:
        """Return the view's vectors for this step, of shape (nodes, dim)."""
        if view not in self._this_step:
            self._this_step[view] = view(self)
        return self._this_step[view]

    def end_step(self) -> None:
        self._this_step.clear()


class Main(View):
    """The encoder's output, which is also what the trained model ranks by."""

    def __call__(self, network: Network) -> Tensor:
        return network.encoder(network.graph, network.table)


class Table(View):
    """The parameters themselves: layer 0."""

    def __call__(self, network: Network) -> Tensor:
        return network.table


class Twin(View):
    """The encoder on a moving average of the table, with no gradient (TwinCL, eq. 5)."""

    momentum: float = Field(
        default=0.9, ge=0, lt=1, description="The share of the twin that a step keeps, β."
    )

    def __call__(self, network: Network) -> Tensor:
        # A linear encoder commutes with the average, so average its outputs and save a pass.
        linear = network.encoder.linear
        latest = network.vectors(Main() if linear else Table()).detach()
        name = repr(self)
        if name not in network.memory:
            network.memory[name] = latest.clone()
        average = network.memory[name].lerp_(latest, 1 - self.momentum)
        with torch.no_grad():
            return average if linear else network.encoder(network.graph, average)
