"""Hubs, small gradients, large counts, and what a card needs of the loop."""

import numpy as np
import polars as pl
import pytest
import torch
from logs import planted_tastes
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode

import twinrec
from twinrec import TwinrecError
from twinrec.nn import graph
from twinrec.nn.graph import Graph
from twinrec.recipes.presets import PRESETS
from twinrec.training.denoising import denoised
from twinrec.training.device_ranking import DeviceRanker
from twinrec.training.hardware import Hardware
from twinrec.training.loop import Trainer

CPU = torch.device("cpu")
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("size", [1e-25, 1.0, 1e6])
def test_half_precision_keeps_a_hub_of_a_million_edges_at_any_size(device, size):
    star = sparse.csr_array(np.ones((1_000_000, 1), np.float32))
    table = torch.full((1_000_001, 8), size, device=device, requires_grad=True)
    output = Graph(star, torch.device(device), torch.bfloat16).propagate(table, 1, 3)
    output.backward(torch.full_like(output, size))
    for result in output.detach(), table.grad:
        assert (result[-1] / size).tolist() == pytest.approx([(1000 + 1 + 1000) / 3] * 8, rel=0.03)
        assert (result[0] / size).tolist() == pytest.approx([(0.001 + 1 + 0.001) / 3] * 8, rel=0.03)


def test_more_pairs_than_offsets_can_count_are_refused(planted, monkeypatch):
    assert 2 * graph._MOST_PAIRS < 2**31
    monkeypatch.setattr(graph, "_MOST_PAIRS", 100)
    with pytest.raises(TwinrecError, match="share them among more ranks"):
        twinrec.fit(planted, "twincl", epochs=1)


def test_running_out_of_device_memory_is_a_clear_error(planted, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    monkeypatch.setattr(Trainer, "step", step)
    with pytest.raises(TwinrecError, match="ran out of memory; lower --dim"):
        twinrec.fit(planted, epochs=1)


class Waits(TorchDispatchMode):
    """Lists the operators that, on a card, would wait for it: those that read values back."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            by_position = operator is torch.ops.aten.index.Tensor and not any(
                each is not None and each.dtype == torch.bool for each in arguments[1]
            )
            if not by_position:
                self.found.add(str(operator))
        return operator(*arguments, **options or {})


@pytest.mark.parametrize("name", [name for name, p in PRESETS.items() if p.published.encoder])
def test_no_step_reads_a_value_back(matrix, name):
    steps = Trainer(twinrec.preset(name, "paper"), matrix, Hardware(CPU)).run(1, decay=False)
    with Waits() as waits:
        next(steps)
    assert waits.found == set()
    with waits:
        torch.ones(1).item()
    assert waits.found


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("keep_seen", [False, True])
def test_a_device_ranks_as_the_cpu_does(model, monkeypatch, device, keep_seen):
    monkeypatch.setattr("twinrec.training.device_ranking._SCORES_AT_ONCE", 1000)
    ranker, users = model.ranker, np.arange(0, 300, 7)
    ours = DeviceRanker(ranker.history, ranker.scorers, torch.device(device)).rank(
        users, 115, keep_seen
    )
    theirs = ranker.rank(users, 115, keep_seen)
    assert (ours.rows.tolist(), ours.ranks.tolist()) == (
        theirs.rows.tolist(),
        theirs.ranks.tolist(),
    )
    assert ours.scores == pytest.approx(theirs.scores, abs=1e-4)
    assert ours.share_of(theirs) > 0.999


def test_denoising_is_the_filter_that_it_states(matrix):
    network, table = Graph(matrix, CPU, torch.float32), torch.randn(50, 3)
    square = network.propagate(torch.eye(50), 2, 2)
    ridge = 0.5 * square.trace() / 50
    expected = square @ torch.linalg.solve(square + ridge * torch.eye(50), table)
    assert (denoised(table, network, 0.5) - expected).norm() < 0.01 * expected.norm()


def test_the_generated_log_has_its_size_hubs_and_skew():
    log = pl.concat(planted_tastes(5000, 2000, 100_000, tastes=20))
    per_item = log["item_id"].value_counts(sort=True)["count"]
    assert len(log) == pytest.approx(100_000, rel=0.02)
    assert per_item[2] > 2000 > 10 * per_item.median()
    assert log["user_id"].n_unique() == 5000
