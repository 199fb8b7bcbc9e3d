"""The one training loop."""

import copy
import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.nn.functional import pad

from twinrec.errors import TwinrecError
from twinrec.nn.batch import Batch
from twinrec.nn.graph import Graph, by_degree
from twinrec.nn.losses import Objective
from twinrec.nn.network import Network
from twinrec.ranking.topk import Scores
from twinrec.recipes.recipe import Recipe
from twinrec.recommender.contents import TABLE
from twinrec.recommender.scorers import Vectors
from twinrec.training.adam import Adam
from twinrec.training.allocator import return_free_memory
from twinrec.training.denoising import denoised
from twinrec.training.hardware import Hardware
from twinrec.training.sampling import Sampler

# Blocks go through the losses some at a time, so that memory does not follow the step's size.
# A pair has a cell for each dimension and for each other pair of its block.
_CELLS_AT_ONCE_ON_CPU, _CELLS_AT_ONCE_ON_GPU = 1 << 22, 1 << 26
_NEW_NODE_SCALE = 0.1


class Trainer:
    """Trains a recipe's encoder on a users × items matrix."""

    def __init__(self, recipe: Recipe, matrix: sparse.csr_array, hardware: Hardware) -> None:
        assert recipe.encoder is not None
        self.recipe = recipe
        self.hardware = hardware
        ranks, pairs = hardware.ranks, hardware.ranks.each(matrix.nnz)
        self.steps = recipe.schedule.steps(matrix.nnz, pairs)
        self._share = matrix.nnz / sum(pairs)  # Of a step's pairs, and so of its loss.
        self.generator = torch.Generator(hardware.device)
        matrix, self.nodes = by_degree(matrix, ranks)
        self.sampler = Sampler(matrix, self.generator)
        graph = Graph(matrix, hardware.device, hardware.sparse, ranks)
        width = recipe.dim * recipe.encoder.table_width
        table = _initial_table(recipe, matrix.shape, width, ranks.rank).to(hardware.device)
        if ranks.rank:  # All take the first rank's items.
            graph.sides(table)[1].zero_()
        graph.with_every_ranks_items(table).requires_grad_()
        self.network = Network(recipe.encoder, graph, table, hardware.dense, recipe.seed)
        self.adam = Adam(recipe.schedule.beta1, recipe.schedule.beta2)
        self._objectives = [objective for objective in recipe.objectives if objective.weight]
        self.record = {"losses": table.new_zeros(0)}  # Each epoch's mean.
        self._means: dict[str, Tensor] = {}
        self.done = self.steps_left = 0
        del matrix
        return_free_memory()

    @property
    def epoch(self) -> int:
        """The epoch, from 1, of the last step."""
        return -(-self.done // len(self.steps))

    def state(self) -> dict[str, Tensor]:
        """With `done`, all that a run needs to go on."""
        state = {"table": self.network.table.detach()}
        for group, tensors in self._groups().items():
            state |= {f"{group}/{name}": tensor.detach() for name, tensor in tensors.items()}
        return state

    def restore(self, state: dict[str, Tensor], done: int) -> None:
        self.network.table.detach().copy_(state["table"])
        for key, tensor in state.items():
            group, _, name = key.partition("/")
            if name:
                tensor = tensor.to(self.hardware.device, copy=True)
                self._groups()[group][name] = tensor.requires_grad_(group == "weights")
        self.done = done

    def learnt(self) -> dict[str, Scores]:
        """The table, in the matrix's own order, and any weights."""
        return {
            name: self._in_order(each) if name == TABLE else each.cpu().numpy()
            for name, each in self._parameters().items()
        }

    def start_from(self, learnt: dict[str, Scores]) -> None:
        """Take what `learnt` returned. A row of zeros is a new node's, and starts small."""
        rows = np.empty_like(learnt[TABLE])
        rows[self.nodes] = learnt[TABLE]
        table = torch.from_numpy(rows).to(self.hardware.device)
        state = {name: torch.tensor(each) for name, each in learnt.items() if name != TABLE}
        drawn = _NEW_NODE_SCALE * self.network.table.detach()
        self.restore(state | {"table": table.where(table.any(1, keepdim=True), drawn)}, 0)

    def run(self, epochs: int, decay: bool, average: bool = False) -> Iterator[None]:
        """Train until `epochs` are done in all, pausing after each step.

        With `average`, `vectors` are those of a running mean of the parameters.
        """
        per_epoch = len(self.steps)
        while self.done < epochs * per_epoch:
            epoch, first = divmod(self.done, per_epoch)
            self._seed(epoch, per_epoch)
            order = self.sampler.epoch()
            losses = self.record["losses"]
            losses = self.record["losses"] = pad(losses, (0, epoch + 1 - len(losses)))
            for step in range(first, per_epoch):
                self._seed(epoch, step)
                self.network.move_to(epoch, step)
                remaining = 1 - self.done / (epochs * per_epoch) if decay else 1
                loss = self.step(self.sampler.pairs(order[self.steps[step]]), remaining)
                losses[epoch] += loss / per_epoch
                self.done += 1
                if average:
                    self._average()
                self.steps_left = epochs * per_epoch - self.done
                yield
            _require_finite(losses, "loss")

    def step(self, pairs: Tensor, rate_factor: float = 1) -> Tensor:
        """Take one step of Adam on (pairs, 2) node numbers, and return the loss before it."""
        total, gradients = self._losses(pairs)
        self.network.end_step()
        self._join(total, gradients.values())
        # By their edges, so that the views' vectors are freed before the backward pass.
        edges, rows = [get_gradient_edge(each) for each in gradients], list(gradients.values())
        del gradients
        torch.autograd.backward(edges, rows)
        if all(each.grad is None for each in (self.network.table, *self.network.weights.values())):
            raise TwinrecError(
                "no objective has a gradient, so nothing is learnt; see any detach()"
            )

        schedule = self.recipe.schedule
        self.adam.step({"": self.network.table}, schedule.learning_rate * rate_factor)
        weight_rate = schedule.weight_rate or schedule.learning_rate
        self.adam.step(self.network.weights, weight_rate * rate_factor)
        return total

    @torch.no_grad()
    def vectors(self, final: bool = False) -> Vectors:
        """Return the model as it stands, in float32. The `final` one can answer for strangers."""
        graph = copy.copy(self.network.graph)
        graph.dtype = torch.float32
        network = self.network.but(graph=graph, dtype=torch.float32, training=False)
        if self._means:
            weights = {name: self._means[f"weights/{name}"] for name in self.network.weights}
            network = network.but(table=self._means[TABLE], weights=weights)
        if final and (strength := self.recipe.schedule.denoise):
            network = network.but(table=denoised(network.table, graph, strength))
            return_free_memory()
        output = encoded = network.encode()
        for objective in self._objectives:
            output = objective.deliver(network, output)
        _require_finite(output, "model")
        vectors = np.split(self._in_order(output), [graph.n_users])
        has_messages = final and output is encoded
        del output, encoded
        if not has_messages or (messages := network.encoder.messages(network)) is None:
            return Vectors(vectors[0], vectors[1])
        messages = messages * graph.degrees.where(graph.degrees > 0, math.inf).rsqrt()
        from_users, from_items = np.split(self._in_order(messages), [graph.n_users])
        return Vectors(vectors[0], vectors[1], from_users, from_items, is_exact=True)

    def _losses(self, pairs: Tensor) -> tuple[Tensor, dict[Tensor, Tensor]]:
        """The loss, and its gradient at each view's vectors."""
        total = torch.zeros((), device=pairs.device)
        gradients: dict[Tensor, Tensor] = {}
        for batch in self._batches(pairs):
            share = self._share * batch.users.numel() / len(pairs)
            terms = [_scalar(each, batch) * (each.weight * share) for each in self._objectives]
            loss = torch.stack(terms).sum()
            if loss.requires_grad:
                loss.backward()
            total += loss.detach()
            for vectors, nodes, rows in batch.gradients():
                if vectors not in gradients:
                    gradients[vectors] = torch.zeros_like(vectors, dtype=torch.float32)
                gradients[vectors].index_add_(0, nodes, rows)
        return total, gradients

    def _join(self, loss: Tensor, gradients: Iterable[Tensor]) -> None:
        """Sum what the ranks' pairs gave. From here on, every rank does the same to its items."""
        for gradient in gradients:
            self.network.graph.with_every_ranks_items(gradient)
        for each in loss, *(weight.grad for weight in self.network.weights.values()):
            if each is not None:
                self.hardware.ranks.sum_(each)

    def end(self) -> None:
        """Free all that only another step would need."""
        self.adam.state.clear()
        self.network.memory.clear()
        del self.sampler
        return_free_memory()

    def _parameters(self) -> dict[str, Tensor]:
        weights = {f"weights/{name}": each for name, each in self.network.weights.items()}
        return {
            name: each.detach() for name, each in ({TABLE: self.network.table} | weights).items()
        }

    def _average(self) -> None:
        """A step weighs as the cube of its number, so the mean is mostly of the last third."""
        for name, latest in self._parameters().items():
            if name not in self._means:
                self._means[name] = latest.clone()
            self._means[name].lerp_(latest, 4 / (self.done + 3))

    def _in_order(self, rows: Tensor) -> Scores:
        return rows.detach().cpu().numpy()[self.nodes]

    def _groups(self) -> dict[str, dict[str, Tensor]]:
        network = self.network
        return {
            "weights": network.weights,
            "memory": network.memory,
            "adam": self.adam.state,
            "record": self.record,
            "means": self._means,
        }

    def _batches(self, pairs: Tensor) -> Iterator[Batch]:
        schedule = self.recipe.schedule
        whole = len(pairs) - len(pairs) % schedule.block
        cells = _CELLS_AT_ONCE_ON_CPU if pairs.is_cpu else _CELLS_AT_ONCE_ON_GPU
        at_once = max(cells // (self.recipe.dim + schedule.block) // schedule.block, 1)
        for part in (*pairs[:whole].split(at_once * schedule.block), pairs[whole:]):
            if len(part):
                size = min(len(part), schedule.block)
                users, items = part.T.long().contiguous().view(2, -1, size)
                # A short last block stands for a batch that is as much shorter.
                stands_for = size * schedule.batch_size // schedule.block
                yield Batch(self.network, users, items, self.sampler.negatives, stands_for)

    def _seed(self, epoch: int, step: int) -> None:
        # Random numbers depend on the position alone, so a run can go on from any step.
        entropy = np.random.SeedSequence([self.recipe.seed, epoch + 1, step + 1])
        own, shared = entropy.generate_state(2).tolist()
        self.generator.manual_seed(own)
        self.hardware.default_generator.manual_seed(shared)  # For parts that call torch.rand.


def _initial_table(recipe: Recipe, shape: tuple[int, int], width: int, rank: int) -> Tensor:
    generator = torch.Generator().manual_seed(recipe.seed + rank * 0x9E3779B9)
    table = torch.empty(sum(shape), width)
    for side in table.split(list(shape)):
        xavier = math.sqrt(2 / sum(side.shape))
        bound = math.sqrt(3) * (recipe.schedule.init_scale or xavier)
        side.uniform_(-bound, bound, generator=generator)
    return table


def _scalar(objective: Objective, batch: Batch) -> Tensor:
    loss = objective(batch)
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise TwinrecError(
            f"{type(objective).__name__} must return a scalar tensor, such as a mean(), "
            f"and not {getattr(loss, 'shape', type(loss).__name__)}"
        )
    return loss.view(())


def _require_finite(values: Tensor, name: str) -> None:
    if not torch.stack(values.aminmax()).isfinite().all():
        raise TwinrecError(
            f"training diverged: the {name} is not finite; lower learning_rate or the weights"
        )
