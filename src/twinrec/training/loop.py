"""The one training loop."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.optim.adam import adam

from twinrec.errors import TwinrecError
from twinrec.nn.batch import Batch
from twinrec.nn.graph import Graph, by_degree
from twinrec.nn.views import Network
from twinrec.recipes.recipe import Recipe
from twinrec.recommender.scorers import Vectors
from twinrec.training.hardware import Hardware
from twinrec.training.sampling import Sampler

# Blocks go through the losses some at a time, so that memory does not follow the step's size.
_PAIRS_AT_ONCE_ON_CPU, _PAIRS_AT_ONCE_ON_GPU = 1 << 15, 1 << 18
_SMALL_BLOCK = 128  # Larger blocks have more similarities to a pair, so fewer pairs go at once.


class Trainer:
    """Trains a recipe's encoder on a users × items matrix."""

    def __init__(self, recipe: Recipe, matrix: sparse.csr_array, hardware: Hardware) -> None:
        assert recipe.encoder is not None
        self.recipe = recipe
        self.hardware = hardware
        self.steps = recipe.schedule.steps(matrix.nnz)
        self.generator = torch.Generator(hardware.device)
        matrix, self.nodes = by_degree(matrix)
        self.sampler = Sampler(matrix, self.generator)
        graph = Graph(matrix, hardware.device, hardware.sparse)
        table = _initial_table(recipe, matrix.shape).to(hardware.device).requires_grad_()
        self.network = Network(recipe.encoder, graph, table)
        self.moments = torch.zeros((2, *table.shape), device=hardware.device)
        self.updates = torch.zeros((), device=hardware.device)
        self.done = 0  # Steps taken.

    @property
    def epoch(self) -> int:
        """The epoch, from 1, of the last step."""
        return -(-self.done // len(self.steps))

    def state(self) -> dict[str, Tensor]:
        """With `done`, all that a run needs to go on."""
        own = {"table": self.network.table, "moments": self.moments, "updates": self.updates}
        return {name: tensor.detach() for name, tensor in (own | self.network.memory).items()}

    def restore(self, state: dict[str, Tensor], done: int) -> None:
        own = self.state()
        for name, tensor in state.items():
            if name in own:
                own[name].copy_(tensor)
            else:
                self.network.memory[name] = tensor.to(self.hardware.device, copy=True)
        self.done = done

    def run(self, epochs: int, decay: bool) -> Iterator[None]:
        """Train until `epochs` are done in all, pausing after each step."""
        per_epoch = len(self.steps)
        while self.done < epochs * per_epoch:
            epoch, first = divmod(self.done, per_epoch)
            self._seed(epoch, per_epoch)
            pairs = self.sampler.epoch()
            for step in range(first, per_epoch):
                self._seed(epoch, step)
                remaining = 1 - self.done / (epochs * per_epoch) if decay else 1
                loss = self.step(pairs[self.steps[step]], remaining)
                self.done += 1
                yield
            _require_finite(loss, "loss")

    def step(self, pairs: Tensor, rate_factor: float = 1) -> Tensor:
        """Take one step of Adam on (pairs, 2) node numbers, and return the loss before it."""
        objectives = [objective for objective in self.recipe.objectives if objective.weight]
        total = torch.zeros((), device=pairs.device)
        gradients: dict[Tensor, Tensor] = {}
        for batch in self._batches(pairs):
            share = batch.users.numel() / len(pairs)
            loss = torch.stack([each(batch) * (each.weight * share) for each in objectives]).sum()
            loss.backward()
            total += loss.detach()
            for vectors, nodes, rows in batch.gradients():
                if vectors not in gradients:
                    gradients[vectors] = torch.zeros_like(vectors)
                gradients[vectors].index_add_(0, nodes, rows)
        table = self.network.table
        (gradient,) = torch.autograd.grad(list(gradients), [table], list(gradients.values()))
        self.network.end_step()

        schedule = self.recipe.schedule
        # The function and not the class, which spends a second importing PyTorch's compiler.
        adam(
            [table.detach()],
            [gradient],
            [self.moments[0]],
            [self.moments[1]],
            [],
            [self.updates],
            fused=True,
            lr=schedule.learning_rate * rate_factor,
            beta1=schedule.beta1,
            beta2=schedule.beta2,
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )
        return total

    def vectors(self) -> Vectors:
        """Return the model as it stands, propagated in float32."""
        graph = copy.copy(self.network.graph)
        graph.dtype = torch.float32
        output = self.network.encoder(graph, self.network.table.detach())
        _require_finite(output, "model")
        return Vectors(*np.split(output.cpu().numpy()[self.nodes], [graph.n_users]))

    def _batches(self, pairs: Tensor) -> Iterator[Batch]:
        schedule = self.recipe.schedule
        whole = len(pairs) - len(pairs) % schedule.block
        most = _PAIRS_AT_ONCE_ON_CPU if pairs.is_cpu else _PAIRS_AT_ONCE_ON_GPU
        most = most * _SMALL_BLOCK // max(schedule.block, _SMALL_BLOCK)
        at_once = max(most // schedule.block, 1) * schedule.block
        for part in (*pairs[:whole].split(at_once), pairs[whole:]):
            if len(part):
                size = min(len(part), schedule.block)
                users, items = part.T.long().contiguous().view(2, -1, size)
                # A short last block stands for a batch that is as much shorter.
                stands_for = size * schedule.batch_size // schedule.block
                yield Batch(
                    self.network,
                    users,
                    items,
                    self.sampler.negatives,
                    stands_for,
                    self.hardware.dense,
                )

    def _seed(self, epoch: int, step: int) -> None:
        # Random numbers depend on the position alone, so a run can go on from any step.
        entropy = np.random.SeedSequence([self.recipe.seed, epoch + 1, step + 1])
        self.generator.manual_seed(int(entropy.generate_state(1)[0]))


def _initial_table(recipe: Recipe, shape: tuple[int, int]) -> Tensor:
    generator = torch.Generator().manual_seed(recipe.seed)
    table = torch.empty(sum(shape), recipe.dim)
    for side in table.split(list(shape)):
        xavier = math.sqrt(2 / sum(side.shape))
        bound = math.sqrt(3) * (recipe.schedule.init_scale or xavier)
        side.uniform_(-bound, bound, generator=generator)
    return table


def _require_finite(values: Tensor, name: str) -> None:
    if not values.isfinite().all():
        raise TwinrecError(
            f"training diverged: the {name} is not finite; lower learning_rate or the weights"
        )
