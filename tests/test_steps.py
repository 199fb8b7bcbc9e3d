"""One whole step of every preset: against its textbook form, and on each kind of hardware."""

from collections import defaultdict, deque

import numpy as np
import pytest
import textbook_models
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import normalize
from torch.testing import assert_close

from twinrec import preset
from twinrec.nn import DMF, Batch, Graph, Network
from twinrec.nn.draws import Draws
from twinrec.nn.graph import by_degree
from twinrec.recipes.presets import PRESETS
from twinrec.recipes.settings import with_settings
from twinrec.training import loop
from twinrec.training.hardware import Hardware
from twinrec.training.loop import Trainer

CPU = torch.device("cpu")
TRAINED = [name for name, each in PRESETS.items() if each.published.encoder and name != "auto"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def step(recipe, matrix, hardware, pairs=None):
    """Return the trainer, the loss and the gradients, with no update. Negatives are one item."""
    trainer, gradients = Trainer(recipe, matrix, hardware), {}
    trainer.sampler.negatives = lambda users, _: torch.full_like(users, matrix.shape[0])
    trainer.adam.step = lambda named, _: gradients.update(
        {k: v.grad.cpu() for k, v in named.items()}
    )
    pairs = some_pairs(matrix) if pairs is None else pairs
    return trainer, trainer.step(pairs.to(hardware.device)), gradients


def some_pairs(matrix):
    pairs = np.stack(by_degree(matrix)[0].nonzero(), axis=1) + np.array([0, matrix.shape[0]])
    return torch.as_tensor(np.random.default_rng(0).permutation(pairs)[:150])


@pytest.fixture
def drawn(monkeypatch):
    """What `Draws` has returned, by method."""
    record = defaultdict(deque)

    def recording(name, real):
        def method(draws, *arguments):
            record[name].append((arguments, result := real(draws, *arguments)))
            return result

        return method

    for name in "keep", "levels", "fraction":
        monkeypatch.setattr(Draws, name, recording(name, getattr(Draws, name)))
    return record


@pytest.mark.parametrize("name", [name for name in TRAINED if name != "twincl"])
def test_a_step_has_the_textbook_loss_and_gradient(matrix, drawn, name):
    recipe = with_settings(preset(name, "paper"), {"dim": 24})
    trainer, loss, gradients = step(recipe, matrix, Hardware(CPU))

    def keep(shape, drop):
        (our_shape, our_drop), mask = drawn["keep"].popleft()
        assert (list(our_shape), our_drop) == (list(shape), drop)
        return mask.float()

    oracle = textbook_models.Model(name, by_degree(matrix)[0], trainer.network.table)
    oracle.weights = dict(trainer.network.weights)
    oracle.keep = keep
    oracle.uniform = lambda _: drawn["levels"].popleft()[1] / 255
    oracle.fraction = lambda: drawn["fraction"].popleft()[1]
    oracle.draw_negatives = lambda users: torch.full_like(users, matrix.shape[0])
    expected = oracle.loss(*some_pairs(matrix).T)
    assert not any(drawn.values())
    assert_close(loss, expected)

    parameters = {"": oracle.table} | oracle.weights
    assert gradients.keys() == parameters.keys()
    naive = torch.autograd.grad(expected, list(parameters.values()))
    for key, gradient in zip(parameters, naive, strict=True):
        assert (gradients[key] - gradient).norm() < 1e-4 * gradient.norm() + 1e-7


def test_dmf_can_take_rows_of_length_one(matrix):
    network = Network(DMF(unit_inputs=True), Graph(matrix, CPU, torch.float32), torch.randn(50, 8))
    users = network.encode()[:30]
    hidden = (normalize(torch.as_tensor(matrix.toarray())) @ network.table[30:]).relu()
    assert_close(users, hidden @ network.weights["users"] + network.weights["users.bias"])


def test_buir_scores_by_both_predictions(matrix):
    trainer, *_ = step(preset("buir", "paper"), matrix, Hardware(CPU))
    weights = trainer.network.weights
    weights["predictor.bias"].detach().normal_()
    oracle = textbook_models.Model("buir", by_degree(matrix)[0], trainer.network.table)
    nodes = textbook_models.plain(oracle, layers=2)[trainer.nodes]
    predicted = nodes @ weights["predictor"] + weights["predictor.bias"]
    expected = predicted[:30] @ nodes[30:].T + nodes[:30] @ predicted[30:].T
    vectors = trainer.vectors()
    np.testing.assert_allclose(vectors.users @ vectors.items.T, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("name", ["xsimgcl", "lightgcn++"])
def test_the_delivered_model_has_no_noise_or_dropout(matrix, name):
    trainer, *_ = step(preset(name, "paper"), matrix, Hardware(CPU))
    oracle = textbook_models.Model(name, by_degree(matrix)[0], trainer.network.table)
    encoder = trainer.recipe.encoder
    expected = textbook_models.plain(oracle, encoder.first_layer, encoder.layers)[trainer.nodes]
    np.testing.assert_allclose(trainer.vectors().users, expected.detach()[:30], atol=1e-6)


@pytest.mark.parametrize(("name", "redrawn"), [("sgl", [2, 0, 2]), ("buir", [2, 2, 2])])
def test_graphs_are_redrawn_each_epoch_or_each_step(matrix, drawn, name, redrawn):
    recipe = with_settings(preset(name, "paper"), {"batch_size": 100})  # Two steps an epoch.
    counts, masks = [], set()
    for _ in Trainer(recipe, matrix, Hardware(CPU)).run(2, decay=False):
        counts.append(len(drawn["keep"]))
        masks |= {mask.numpy().tobytes() for _, mask in drawn.pop("keep")}
    assert counts[:3] == redrawn
    assert len(masks) == sum(counts)


@pytest.mark.parametrize("name", TRAINED)
def test_a_step_does_not_depend_on_how_many_blocks_go_at_once(matrix, monkeypatch, name):
    recipe = with_settings(preset(name), {"block_size": 16})
    whole = step(recipe, matrix, Hardware(CPU))[2]
    monkeypatch.setattr(loop, "_CELLS_AT_ONCE_ON_CPU", 32)
    assert_close(step(recipe, matrix, Hardware(CPU))[2], whole)


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("schedule", ["fast", "paper"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_half_precision_gives_the_float32_gradient(matrix, monkeypatch, name, schedule, device):
    # The CPU's random bits on every device.
    real = Draws._bits

    def bits(draws, *arguments):
        place, draws._device = draws._device, CPU
        values, draws._device = real(draws, *arguments).to(place), place
        return values

    monkeypatch.setattr(Draws, "_bits", bits)
    recipe = preset(name, schedule)
    exact = step(recipe, matrix, Hardware(CPU))[2][""]
    half = step(recipe, matrix, Hardware(torch.device(device), torch.bfloat16, torch.bfloat16))[2]
    # Rounding switches a few ReLUs on or off.
    error = 0.15 if name.startswith(("dmf", "gcn", "gcmc", "pinsage", "ngcf")) else 0.03
    assert (half[""] - exact).norm() < error * exact.norm()


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("schedule", ["fast", "paper"])
def test_every_tensor_stays_on_the_device_of_the_graph(matrix, name, schedule):
    """Fake tensors raise when devices mix, as CUDA does, and need no card."""
    recipe, device = preset(name, schedule), torch.device("meta")
    with FakeTensorMode(allow_non_fake_inputs=True):
        table = torch.randn(50, 8, device=device, requires_grad=True)
        graph = Graph(matrix, device, torch.bfloat16)
        network = Network(recipe.encoder, graph, table, torch.bfloat16, epoch=20)
        nodes = torch.zeros(2, 5, dtype=torch.int64, device=device)
        batch = Batch(network, nodes, nodes, lambda users, _: users, 20)
        sum(objective(batch) for objective in recipe.objectives).backward()
        assert {rows.device for *_, rows in batch.gradients()} == {device}
