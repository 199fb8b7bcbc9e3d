"""The contract that every preset keeps."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import twinrec
from twinrec.recipes.presets import PRESETS

TRAINED = [name for name, preset in PRESETS.items() if preset.published.encoder]
SHORT = {"fast": {}, "paper": {"learning_rate": 0.05, "weight_rate": 0.005, "patience": 40}}


def cluster(column):
    return pl.col(column).str.slice(1).cast(int) % 6


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("schedule", SHORT)
def test_recovers_planted_clusters_and_beats_popular(planted, name, schedule):
    train, test = twinrec.split(twinrec.read(planted))
    model = twinrec.fit(train, name, test=test, schedule=schedule, dim=32, **SHORT[schedule])
    lists = model.recommend(model.users, k=5)
    assert lists.select((cluster("user_id") == cluster("item_id")).mean()).item() > 0.9
    strangers = model.recommend(
        history=train.to_frame().with_columns(pl.col("user_id").str.replace("u", "s")), k=5
    )
    assert strangers.select((cluster("user_id") == cluster("item_id")).mean()).item() > 0.9
    near = model.similar(model.items, k=5)
    assert near.select((cluster("similar_to") == cluster("item_id")).mean()).item() > 0.9
    result = model.summary["test"]
    assert result["metrics"]["recall@10"] > 4 * result["popular"]["recall@10"]


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("schedule", SHORT)
def test_a_seed_repeats_the_model_and_another_does_not(planted, name, schedule):
    def lists(log, seed):
        model = twinrec.fit(log, name, schedule=schedule, epochs=2, seed=seed, device="cpu")
        return model.recommend(model.users)

    assert_frame_equal(lists(planted, 1), lists(planted.reverse(), 1), check_exact=True)
    assert not lists(planted, 1).equals(lists(planted, 2))


@pytest.mark.parametrize("name", PRESETS)
def test_round_trips_through_a_folder(planted, name):
    model = twinrec.fit(planted, name, epochs=1)
    model.save("model")
    loaded = twinrec.load("model")
    assert_frame_equal(
        loaded.recommend(model.users), model.recommend(model.users), check_exact=True
    )
    assert (loaded.recipe, loaded.summary, loaded.data) == (model.recipe, model.summary, model.data)


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize(
    "log",
    [
        [("a", "x")],
        [("a", "x"), ("a", "y"), ("a", "z"), ("b", "x")],
        [(f"u{n}", "x") for n in range(5)],
        [(f"u{n}", f"i{n % 50}") for n in range(129)],  # The last block has one row.
    ],
)
def test_degenerate_logs_give_finite_lists_of_unseen_items(name, log):
    frame = pl.DataFrame(log, ["user", "item"], orient="row")
    model = twinrec.fit(frame, name, dim=200, epochs=None if name == "twincl" else 3)
    lists = model.recommend(model.users, k=1000)
    assert lists["score"].is_finite().all()
    everything = {(user, item) for user in model.users for item in model.items}
    assert sorted(lists.select("user_id", "item_id").rows()) == sorted(everything - set(log))
