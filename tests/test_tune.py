import time
from pathlib import Path
from typing import Annotated

import pytest

import twinrec
from twinrec import Recipe, TwinrecError, nn
from twinrec.experiments.trials import space
from twinrec.recipes.presets import PRESETS
from twinrec.recipes.settings import describe, with_settings


def test_train_takes_the_result_and_a_second_run_goes_on(cli, planted):
    planted.write_csv("log.csv")
    command = "tune", "log.csv", "--model", "softmax", "--dim", 4, "--out", "best.toml", "--trials"
    assert "trial 3:" in cli(*command, 3).err
    again = cli(*command, 4).err
    assert "trial 3:" not in again
    assert "best of 4 trials" in again
    tuned = twinrec.tune("log.csv", "softmax", dim=4, out="best.toml", trials=4)
    assert twinrec.fit("log.csv", config="best.toml").recipe == describe(tuned.recipe)


def test_mends_a_poor_setting_and_prunes(planted):
    poor = with_settings(twinrec.preset("mf"), {"learning_rate": 0.005, "dim": 8})
    tuned = twinrec.tune(planted, poor, epochs=10, trials=16)
    scores = tuned.trials["ndcg@20"]
    assert tuned.trials["schedule.learning_rate"][0] == 0.005
    assert tuned.settings["schedule.learning_rate"] > 0.01
    assert scores.max() > 1.5 * scores[0]
    assert "pruned" in tuned.trials["state"]
    assert "epochs" not in tuned.settings


def test_keeps_to_its_budget(planted, monkeypatch):
    """On a clock that ticks each time that it is read."""
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    assert len(twinrec.tune(planted, "mf", epochs=5, dim=4, budget="1m").trials) > 1
    assert next(ticks) < 70
    with pytest.raises(TwinrecError, match="raise --budget"):
        twinrec.tune(planted, "mf", epochs=500, budget=20)


def test_a_recipe_file_is_the_base_of_the_result(planted, write):
    write('dim = 4\nencoder = { type = "LightGCN" }\nobjectives = [{ type = "BPR" }]', "a/own.toml")
    tuned = twinrec.tune(planted, config="a/own.toml", out="b/best.toml", epochs=2, trials=2)
    assert twinrec.fit(planted, config="b/best.toml").recipe == describe(tuned.recipe)
    with pytest.raises(TwinrecError, match="its own base"):
        twinrec.fit(planted, config=write('base = "loop.toml"', "loop.toml"))


def test_a_users_part_declares_its_range():
    class Margin(nn.BPR):
        margin: Annotated[float, nn.Range(0.1, 2)] = 0.05
        other: float = 1

    ranges = space(Recipe(nn.LightGCN(), [Margin()]), ["layers"])
    assert list(ranges) == ["margin.margin", "schedule.learning_rate"]
    assert (ranges["margin.margin"].low, ranges["margin.margin"].high) == (0.05, 2)


@pytest.mark.parametrize("name", PRESETS)
def test_both_ends_of_every_range_are_valid(name):
    recipe = twinrec.preset(name)
    for end in "low", "high":
        changes = {key: getattr(each, end) for key, each in space(recipe).items()}
        assert (with_settings(recipe, changes) != recipe) == (name != "popular")


def test_never_replaces_a_users_file(planted, write):
    with pytest.raises(TwinrecError, match="tune did not write it"):
        twinrec.tune(planted, out=write("dim = 8", "best.toml"))
    assert Path("best.toml").read_text() == "dim = 8"
