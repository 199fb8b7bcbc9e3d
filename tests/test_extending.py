"""A researcher's own parts, and the mistakes that are usual in them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import twinrec
from twinrec import Recipe, TwinrecError
from twinrec.nn import BPR, Contrast, Encoder, LightGCN, Main, Objective, View
from twinrec.recipes.building import build
from twinrec.recipes.presets import PRESETS
from twinrec.recipes.settings import describe

OWN = """
from twinrec.nn import Encoder

class Squashed(Encoder):
    gain: float = 1.0

    def __call__(self, network):
        return network.linear("w", network.graph.propagate(network.table) * self.gain).tanh()
"""


def part(base, function):
    return type("Mine", (base,), {"__call__": lambda _, argument: function(argument)})()


def test_a_model_from_a_recipe_loads_without_its_file_or_pytorch(planted, write):
    write(OWN, "lab/own.py")
    recipe = 'encoder = {type = "own.py:Squashed"}\nobjectives = [{type = "BPR"}]\n'
    model = twinrec.fit(planted, config=write(recipe, "lab/idea.toml"), gain=2, epochs=2, out="m")
    assert (model.recipe["name"], model.recipe["encoder"]["gain"]) == ("idea", 2)
    Path("lab/own.py").unlink()
    program = (
        "import sys, twinrec; print(*twinrec.load('m').recommend('u0')['item_id']);"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == model.recommend("u0")["item_id"].to_list()


def test_torch_rand_follows_the_seed_and_leaves_the_callers_generator_alone(planted):
    view = part(View, lambda network: network.table + torch.rand_like(network.table))
    recipe, models = Recipe(LightGCN(), [BPR(), Contrast(view)], epochs=3), []
    for seed in 1, 2:
        state = torch.manual_seed(seed).get_state()
        models.append(twinrec.fit(planted, recipe, device="cpu").ranker.scorers[0].items)
        assert torch.equal(torch.get_rng_state(), state)
    assert np.array_equal(*models)


def test_a_loss_on_the_table_itself_is_learnt_from(planted):
    pull = part(Objective, lambda batch: (batch.network.table - 1).square().mean())
    model = twinrec.fit(planted, Recipe(LightGCN(0), [pull], epochs=100))
    np.testing.assert_allclose(model.ranker.scorers[0].items, 1, atol=0.02)


@pytest.mark.parametrize("name", PRESETS)
def test_a_described_recipe_builds_the_same_parts(name):
    recipe = twinrec.preset(name)
    fields = {key: getattr(recipe, key) for key in ("encoder", "objectives", "closed_forms")}
    assert build({key: describe(value) for key, value in fields.items()}, Path()) == fields


@pytest.mark.parametrize(
    ("base", "function", "message"),
    [
        (Objective, lambda batch: batch.rows(Main(), "users").sum(-1), "Mine must return a scalar"),
        (Objective, lambda batch: 1.0, "not float"),
        (Objective, lambda batch: batch.rows(Main(), "users").detach().sum(), "no objective has"),
        (Objective, lambda batch: batch.rows(Main(), "user"), "a side is one of users"),
        (Objective, lambda batch: batch.rows(Main, "users"), r"such as Main\(\)"),
        (Encoder, lambda network: network.table.repeat(2, 1), r"Mine .* \(420, dim\)"),
        (Encoder, lambda network: network.graph.sides(network.table), "not tuple"),
        (Encoder, lambda network: network.vectors(Main()), "needs its own result"),
    ],
)
def test_a_broken_contract_is_named(planted, base, function, message):
    own = part(base, function)
    recipe = Recipe(own, [BPR()]) if base is Encoder else Recipe(LightGCN(), [own])
    with pytest.raises(TwinrecError, match=message):
        twinrec.fit(planted, recipe, epochs=1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: type("M", (Encoder,), {"dense": torch.nn.Linear(2, 2)}), "network.linear"),
        (lambda: type("M", (Encoder,), {"__init__": lambda self: None}), "annotated attributes"),
        (lambda: type("M", (Encoder,), {"forward": lambda self: None}), "needs __call__"),
        (lambda: Recipe(LightGCN, [BPR()]), r"write LightGCN\(\)"),
        (lambda: Recipe(LightGCN(), BPR()), "must be a list"),
        (lambda: LightGCN(layer=2), "no option 'layer'"),
    ],
)
def test_a_part_that_cannot_work_is_refused_when_it_is_made(mistake, message):
    with pytest.raises(TwinrecError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('encoder = {type = "Light"}', "choose one of .*LightGCN"),
        ('encoder = {type = "own.py:Squash"}', "choose one of Squashed$"),
        ('encoder = {type = "absent.py:Squashed"}', "no file at"),
        ("encoder = {layers = 2}", "needs a type"),
        ('objectives = [{type = "Contrast"}]', "Contrast: anchor must be given"),
        ('model = "mf"\n[objectives]\ntype = "BPR"', r"\[\[objectives\]\]"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(planted, write, text, message):
    write(OWN, "own.py")
    with pytest.raises(TwinrecError, match=message):
        twinrec.fit(planted, config=write(text, "recipe.toml"))
