"""Each formula against a naive version, in value and in gradient."""

from dataclasses import replace

import numpy as np
import pytest
import textbook
import torch
from scipy import sparse
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import logsigmoid, normalize
from torch.testing import assert_close

from twinrec import preset
from twinrec.nn.batch import Batch
from twinrec.nn.encoders import Encoder, LightGCN
from twinrec.nn.graph import Graph, by_degree
from twinrec.nn.losses import BPR, L2, AlignUniform, Contrast
from twinrec.nn.pairwise import logsumexp_others
from twinrec.nn.views import Main, Network, Table, Twin
from twinrec.recipes.settings import with_settings
from twinrec.training import loop
from twinrec.training.hardware import Hardware
from twinrec.training.loop import Trainer

CPU = torch.device("cpu")
USERS, ITEMS = 30, 20
TRAINED = ["twincl", "lightgcn", "mf"]


@pytest.fixture
def matrix():
    torch.manual_seed(0)
    cells = np.random.default_rng(0).random((USERS, ITEMS)) < 0.3
    return sparse.csr_array(cells.astype(np.float32))


def assert_same_function(ours, naive, inputs, **tolerance):
    assert_close(ours, naive, **tolerance)
    direction = torch.randn_like(ours)
    gradients = (torch.autograd.grad(each, inputs, direction) for each in (ours, naive))
    assert_close(*gradients, **tolerance)


@pytest.mark.parametrize(("first", "last"), [(0, 1), (1, 1), (0, 3), (1, 3), (2, 4), (3, 3)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_propagation(matrix, first, last, weighted, dtype, error):
    if weighted:
        matrix.data = np.random.default_rng(1).uniform(0.1, 5, matrix.nnz).astype(np.float32)
    matrix.resize(USERS + 1, ITEMS + 1)  # Two isolated nodes.
    table = torch.randn(USERS + ITEMS + 2, 8, requires_grad=True)
    ours = Graph(matrix, CPU, dtype).propagate(table, first, last)
    naive = textbook.lightgcn(textbook.normalised_adjacency(matrix), table, first, last)
    assert_same_function(ours, naive, [table], atol=error, rtol=error)


def test_half_precision_sums_a_hub_without_overflow_or_lost_terms():
    hub = sparse.csr_array(np.ones((200_000, 1), np.float32))
    output = Graph(hub, CPU, torch.bfloat16).propagate(torch.full((200_001, 8), 1000.0))
    assert output[-1, 0].item() == pytest.approx(1000 * 200_000**0.5, rel=0.02)


def test_ordering_by_degree_keeps_every_edge(matrix):
    ordered, nodes = by_degree(matrix)
    assert ordered.has_sorted_indices
    assert (ordered[nodes[:USERS]][:, nodes[USERS:] - USERS] != matrix).nnz == 0


@pytest.mark.parametrize("scale", [4, 20, 100, 1000])
@pytest.mark.parametrize("weighted", [False, True])
def test_pairwise_logsumexp(scale, weighted):
    torch.manual_seed(0)
    queries, keys = (normalize(torch.randn(3, 9, 5), dim=2).requires_grad_() for _ in "qk")
    weights = torch.rand(3, 9) * (torch.arange(9) % 4 > 0) if weighted else None
    logits = scale * queries.double() @ keys.double().mT
    if weighted:
        logits = logits + weights.log()[:, None]
    naive = logits.masked_fill(torch.eye(9, dtype=bool), -torch.inf).logsumexp(2).float()
    ours = logsumexp_others(queries, keys, scale, weights)
    assert_same_function(ours, naive, [queries, keys], atol=scale * 2e-4, rtol=1e-4)


def objective_on(matrix, objective, table, users, items, negatives=None, stands_for=None):
    """The loss of some blocks, and its gradient at the table of a model with no layers."""
    network = Network(LightGCN(layers=0), Graph(matrix, CPU, torch.float32), table)
    size = stands_for or users.shape[1]
    batch = Batch(network, users, items, lambda *_: negatives, size, torch.float32)
    loss = objective(batch)
    loss.backward()
    gradient = torch.zeros_like(table)
    for _, nodes, rows in batch.gradients():
        gradient.index_add_(0, nodes, rows)
    return loss, gradient


class Shifted(Table):
    """A second view that has a gradient."""

    def __call__(self, network):
        return network.table + 1


def naive_bpr(table, users, items, negatives):
    gaps = (table[users] * table[items]).sum(1) - (table[users] * table[negatives]).sum(1)
    return -logsigmoid(gaps).mean()


def naive_align_uniform(table, users, items, _):
    spread = textbook.uniformity(table[users]) + textbook.uniformity(table[items])
    return textbook.alignment(table[users], table[items]) + 1.7 * spread / 2


def naive_contrast(table, users, items, _):
    distinct = users.unique(), items.unique()
    return sum(textbook.info_nce(table[ids], table[ids] + 1, 0.3) for ids in distinct)


@pytest.mark.parametrize(
    ("objective", "naive"),
    [
        (BPR(), naive_bpr),
        (L2(), lambda t, *sides: sum(t[side].pow(2).sum() for side in sides) / 2 / 25),
        (L2(negatives=False), lambda t, u, i, _: (t[u].pow(2).sum() + t[i].pow(2).sum()) / 2 / 25),
        (AlignUniform(uniformity=1.7), naive_align_uniform),
        (Contrast(Main(), Shifted(), temperature=0.3), naive_contrast),
    ],
)
def test_objective_is_the_mean_over_blocks_of_its_equation(matrix, objective, naive):
    table = torch.randn(USERS + ITEMS, 6, requires_grad=True)
    users = torch.randint(USERS, (3, 25))
    items, negatives = torch.randint(USERS, USERS + ITEMS, (2, 3, 25))
    loss, gradient = objective_on(matrix, objective, table, users, items, negatives)
    expected = sum(naive(table, *block) for block in zip(users, items, negatives, strict=True)) / 3
    assert_close(loss, expected)
    assert_close(gradient, torch.autograd.grad(expected, table)[0])


def test_a_batch_repeated_twice_has_the_same_bpr(matrix):
    table = torch.randn(USERS + ITEMS, 6, requires_grad=True)
    sides = torch.randint(USERS, (1, 9)), *torch.randint(USERS, USERS + ITEMS, (2, 1, 9))
    twice = [side.repeat(1, 2) for side in sides]
    assert_close(
        objective_on(matrix, BPR(), table, *sides), objective_on(matrix, BPR(), table, *twice)
    )


def test_small_blocks_estimate_the_contrastive_loss_of_a_whole_batch():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    ends = (1500 * random.random((2, 30_000)) ** 2).astype(int)
    matrix = sparse.csr_array((np.ones(30_000, np.float32), ends), (1500, 1500)).sign()
    pairs = torch.as_tensor(np.stack(matrix.nonzero()) + np.array([[0], [1500]]))
    users, items = pairs[:, torch.randint(matrix.nnz, (8 * 1024,))]
    table = torch.randn(3000, 32, requires_grad=True)
    contrast = Contrast(Main(), Main(), temperature=0.3)

    def loss(size, stands_for):
        blocks = users.view(-1, size), items.view(-1, size)
        return objective_on(matrix, contrast, table, *blocks, stands_for=stands_for)[0].item()

    assert loss(128, 1024) == pytest.approx(loss(1024, 1024), rel=0.01)
    assert loss(128, 128) < 0.7 * loss(1024, 1024)


@pytest.mark.parametrize("batch_size", [64, 37])
def test_ten_tuned_steps_end_at_the_textbook_table(matrix, batch_size):
    recipe = with_settings(preset("twincl", "paper"), {"batch_size": batch_size, "dim": 16})
    trainer = Trainer(recipe, matrix, Hardware(CPU))
    start = trainer.network.table.detach().clone()
    oracle = textbook.TwinCL(by_degree(matrix)[0], start)
    batches = [pairs for _ in range(4) for pairs in trainer.sampler.epoch().split(batch_size)]
    for pairs in batches[:10]:
        assert trainer.step(pairs).item() == pytest.approx(oracle.step(*pairs.long().T), abs=1e-5)
    assert (oracle.table - start).abs().mean() > 3e-3
    assert_close(trainer.network.table, oracle.table, atol=2e-6, rtol=0)
    delivered = trainer.vectors()
    expected = oracle.encode(oracle.table)[trainer.nodes].detach().numpy()
    np.testing.assert_allclose(np.vstack([delivered.users, delivered.items]), expected, atol=2e-6)


def test_the_paper_schedule_starts_from_xavier_uniform():
    wide = sparse.csr_array(np.ones((2000, 100), np.float32))
    table = Trainer(preset("twincl", "paper"), wide, Hardware(CPU)).network.table
    for side in table.detach().split([2000, 100]):
        assert side.abs().max().item() == pytest.approx((6 / (len(side) + 64)) ** 0.5, rel=0.01)


def test_the_twin_of_a_nonlinear_encoder_averages_the_table(matrix):
    class Squashed(Encoder):
        def __call__(self, graph, table):
            return graph.propagate(table).tanh()

    graph, (first, second) = Graph(matrix, CPU, torch.float32), torch.randn(2, USERS + ITEMS, 4)
    network = Network(Squashed(), graph, first)
    network.vectors(Twin(0.8))
    network.end_step()
    network.table = second
    assert_close(network.vectors(Twin(0.8)), Squashed()(graph, 0.8 * first + 0.2 * second))


def first_gradient(recipe, matrix, hardware, pairs):
    """Read from Adam's first moment. The negative is the first item, on every device."""
    trainer = Trainer(recipe, matrix, hardware)
    trainer.sampler.negatives = lambda users, _: torch.full_like(users, USERS)
    trainer.step(pairs.to(hardware.device))
    return trainer.moments[0].cpu()


@pytest.mark.parametrize("name", TRAINED)
def test_a_step_does_not_depend_on_how_many_blocks_go_at_once(matrix, monkeypatch, name):
    recipe = with_settings(preset(name), {"block_size": 16})
    pairs = Trainer(recipe, matrix, Hardware(CPU)).sampler.epoch()[:150]
    whole = first_gradient(recipe, matrix, Hardware(CPU), pairs)
    monkeypatch.setattr(loop, "_PAIRS_AT_ONCE_ON_CPU", 32)
    assert_close(first_gradient(recipe, matrix, Hardware(CPU), pairs), whole)


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("schedule", ["fast", "paper"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_half_precision_gives_the_float32_gradient(matrix, name, schedule, device):
    recipe = preset(name, schedule)
    pairs = Trainer(recipe, matrix, Hardware(CPU)).sampler.epoch()
    exact = first_gradient(recipe, matrix, Hardware(CPU), pairs)
    half = Hardware(torch.device(device), torch.bfloat16, torch.bfloat16)
    assert (first_gradient(recipe, matrix, half, pairs) - exact).norm() < 0.03 * exact.norm()


def test_losses_keep_every_tensor_on_the_device_of_the_graph(matrix):
    """Fake tensors raise when devices mix, as CUDA does, and need no card."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        device = torch.device("meta")
        table = torch.randn(USERS + ITEMS, 8, device=device, requires_grad=True)
        network = Network(LightGCN(), Graph(matrix, device, torch.bfloat16), table)
        nodes = torch.zeros(2, 5, dtype=torch.int64, device=device)
        batch = Batch(network, nodes, nodes, lambda users, _: users, 20, torch.bfloat16)
        sharp = replace(Contrast(Main(), Twin()), temperature=0.01)
        objectives = (*preset("twincl").objectives, *preset("lightgcn").objectives, sharp)
        sum(objective(batch) for objective in objectives).backward()
        assert {rows.device for *_, rows in batch.gradients()} == {device}
