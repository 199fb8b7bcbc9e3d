from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import twinrec
from twinrec import Recipe, TwinrecError
from twinrec.nn.encoders import LightGCN
from twinrec.nn.losses import BPR, Objective
from twinrec.nn.views import Main
from twinrec.recipes.closed_form import Popularity
from twinrec.recipes.config import resolve
from twinrec.recipes.settings import settings
from twinrec.training import memory
from twinrec.training.hardware import Hardware
from twinrec.training.length import Search, Validation
from twinrec.training.loop import Trainer


def items_of(model):
    return model.ranker.scorers[0].items


def test_the_chosen_length_is_trained_on_every_row_and_can_be_given(planted):
    found = twinrec.fit(planted, "twincl", dim=16, device="cpu")
    validation = found.summary["validation"]
    assert validation["metrics"]["recall@10"] > 4 * validation["popular"]["recall@10"]
    assert found.ranker.history.nnz == len(planted)
    given = twinrec.fit(planted, "twincl", dim=16, epochs=found.summary["epochs"], device="cpu")
    assert given.summary["validation"] is None
    assert np.array_equal(items_of(found), items_of(given))


def test_a_test_log_has_no_effect_on_the_model(planted):
    train, test = twinrec.split(twinrec.read(planted))
    models = [twinrec.fit(train, "twincl", dim=8, test=each, device="cpu") for each in (None, test)]
    assert np.array_equal(*map(items_of, models))


def test_threads_do_not_change_the_model_and_are_put_back():
    log, before = twinrec.demo_log(), torch.get_num_threads()
    models = [
        twinrec.fit(log, "twincl", epochs=1, threads=n, steps_per_epoch=4, device="cpu")
        for n in (1, 3)
    ]
    np.testing.assert_allclose(*map(items_of, models), atol=1e-3)
    assert torch.get_num_threads() == before


@pytest.mark.parametrize(
    ("pairs", "curve", "checked", "length"),
    [
        (10**6, lambda epoch: 1 / epoch, [1, 2, 3], 2),
        (10**6, lambda epoch: 0.0, [1, 2, 3], 2),
        (10**6, lambda epoch: min(epoch, 3) + epoch / 1000, [1, 2, 3, 4, 5], 6),
        (10**6, lambda epoch: [1, 0.5, 2, 1, 1][epoch - 1], [1, 2, 3, 4, 5], 6),
        (130_000, lambda epoch: min(epoch, 12), [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 20], 24),
        (10**6, lambda epoch: epoch, [1, 2, 3, 4, 5, 6, 7, 8], 16),  # It never levels off.
        (130_000, lambda epoch: 1 / epoch, [1, 2, 3, 4, 5, 6, 7, 8, 9], 2),  # 16 steps an epoch.
    ],
)
def test_the_search_ends_when_validation_levels_off(pairs, curve, checked, length):
    search = Search(twinrec.preset("twincl"), pairs, [])
    while epoch := search.next_epoch:
        search.checks.append({"epoch": epoch, "ndcg@20": curve(epoch)})
    assert ([check["epoch"] for check in search.checks], search.epochs) == (checked, length)


def test_the_search_checks_a_mean_of_the_steps_by_the_cube_of_their_number(matrix):
    trainer = Trainer(twinrec.preset("mf"), matrix, Hardware.choose("cpu"))
    tables = [trainer.learnt()["table"] for _ in trainer.run(5, decay=False, average=True)]
    expected = np.average(tables, 0, [step * (step + 1) * (step + 2) for step in range(1, 6)])
    assert trainer.vectors().users == pytest.approx(expected[:30], abs=1e-6)


@pytest.mark.parametrize(("pairs", "steps"), [(1, 1), (8192, 1), (8193, 2), (10**7, 64)])
def test_the_fast_schedule_shares_every_pair_among_its_steps(pairs, steps):
    shares = twinrec.preset("twincl").schedule.steps(pairs)
    assert len(shares) == steps
    assert [share.start for share in shares] == [0, *(share.stop for share in shares[:-1])]
    assert shares[-1].start < pairs <= shares[-1].stop


def test_validation_does_not_see_the_future(planted):
    log = planted.with_columns(timestamp=np.random.default_rng(0).permutation(len(planted)))
    data = twinrec.read(log)
    validation = Validation(data, twinrec.preset("twincl"))
    trained_on = validation.matrix[data.pair_users(), data.matrix.indices] > 0
    times = data.timeline.microseconds
    assert validation.method == "time"
    assert times[trained_on].max() < times[~trained_on].min()


@pytest.mark.parametrize(("times", "method"), [(pl.int_range(pl.len()), "last"), (7, "random")])
def test_validation_when_one_cut_leaves_too_few_users(planted, times, method):
    data = twinrec.read(planted.with_columns(timestamp=times))
    assert Validation(data, twinrec.preset("twincl")).method == method


def test_weights_change_what_is_learnt():
    rows = [(f"{a}{n}", item, 1) for n in range(40) for a in "ab" for item in (f"{a}1", f"{a}2")]

    def favourite(a, b, **options):
        log = [*rows, ("me", "a1", a), ("me", "b1", b)]
        frame = pl.DataFrame(log, ["user", "item", "plays"], orient="row")
        return twinrec.fit(frame, epochs=30, dim=8, **options).recommend("me", 1)["item_id"][0]

    assert favourite(500, 1, weight_col="plays") == "a2"
    assert favourite(1, 500, weight_col="plays") == "b2"
    assert favourite(500, 1) == favourite(1, 500)


def test_a_sharp_temperature_stays_finite(planted):
    assert np.isfinite(items_of(twinrec.fit(planted, epochs=2, temperature=0.01))).all()


class Exploding(Objective):
    def __call__(self, batch):
        return batch.rows(Main(), "users").sum() * torch.inf


def test_a_loss_that_is_not_finite_stops_the_run_and_saves_nothing(planted):
    with pytest.raises(TwinrecError, match="not finite"):
        twinrec.fit(planted, Recipe(LightGCN(), [Exploding()], epochs=2), out="model")
    assert not Path("model/manifest.json").exists()


def test_scorers_add_up(planted):
    def scores(recipe):
        lists = twinrec.fit(planted, recipe, epochs=1, device="cpu").recommend("u0", k=1000)
        return lists.sort("item_id")["score"].to_numpy()

    prior = [Popularity(weight=0.1)]
    parts = scores(Recipe(LightGCN(), [BPR()])) + scores(Recipe(closed_forms=prior))
    np.testing.assert_allclose(scores(Recipe(LightGCN(), [BPR()], prior)), parts, atol=1e-5)


def test_a_run_that_would_not_fit_is_refused_with_the_estimate(planted, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device: 10**8)
    with pytest.raises(TwinrecError, match=r"needs about 1\.\d GB .* 0\.1 GB free; lower --dim"):
        twinrec.fit(planted, dim=4096)


def test_keywords_win_over_a_config_file_and_that_over_the_preset(write):
    config = write('model = "twincl"\ndim = 8\nseed = 3\n[contrast]\ntemperature = 0.5\n', "c.toml")
    recipe = resolve(None, config, {"dim": "12", "schedule": "paper", "contrast.weight": 2})
    values = {setting.key: setting.value for setting in settings(recipe)}
    assert (values["dim"], values["seed"], values["twin.momentum"]) == (12, 3, 0.9)
    assert (values["contrast.temperature"], values["contrast.weight"]) == (0.5, 2)
    assert resolve(None, config, {"temperature": 0.1}).objectives[1].temperature == 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "twin"}, "choose one of auto, twincl"),
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"weight": 1}, "could be softmax.weight or itemknn.weight"),
        ({"dim": 0}, "dim cannot be 0"),
        ({"dim": 10**9}, "4096"),
        ({"epochs": 1.5}, "epochs cannot be"),
        ({"learning_rate": float("nan")}, "learning_rate cannot be"),
        ({"layers": 0}, "first_layer"),
        ({"schedule": "slow"}, "fast or paper"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"threads": 0}, "threads must be"),
        ({"config": "absent.toml"}, "cannot read absent.toml"),
        ({"resume": True}, "resume needs out"),
        ({"model": "mf", "bpr.weight": 0, "l2.weight": 0}, "needs an objective"),
    ],
)
def test_bad_settings_name_the_cause(planted, options, message):
    with pytest.raises(TwinrecError, match=message):
        twinrec.fit(planted, **options)
