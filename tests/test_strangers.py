"""Lists and explanations from a history."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import twinrec
from twinrec import IgnoredItems, Recipe, TwinrecError, nn
from twinrec.recipes.presets import PRESETS


def dense_output(model, history):
    """A stranger's vector under a linear encoder, from the dense adjacency."""
    encoder, table = model.recipe["encoder"], model.learnt["table"].astype(float)
    matrix = model.ranker.history.toarray().astype(float)
    scales = matrix.sum(1) ** -0.5, matrix.sum(0) ** -0.5
    ratings = scales[0][:, None] * matrix * scales[1]
    size = len(table)
    adjacency = np.zeros((size + 1, size + 1))  # The stranger is last, and sends nothing.
    adjacency[: len(matrix), len(matrix) : size] = ratings
    adjacency += adjacency.T
    adjacency[size, len(matrix) : size] = history * scales[1] / history.sum() ** 0.5
    layers = [np.vstack([table, np.zeros(table.shape[1])])]
    for number in range(1, encoder["layers"] + 1):
        layer = adjacency @ layers[-1] + (encoder["type"] == "LRGCCF") * layers[-1]
        layers.append(layer @ model.learnt.get(f"weights/layer{number}.w", np.eye(layer.shape[1])))
    if encoder["type"] == "LRGCCF":
        return np.hstack(layers)[-1]
    return np.mean(layers[encoder["first_layer"] :], axis=0)[-1]


@pytest.mark.parametrize(
    "encoder",
    [nn.LightGCN(3, first_layer=1), nn.LightGCN(2, dropout=0.2), nn.LightGCN(2, first_layer=-1),
     nn.LightGCN(1), nn.LRGCCF(2), nn.LRGCCF(2, transform=True)],
    ids=repr,
)  # fmt: skip
def test_a_strangers_scores_are_the_encoders_own(planted, encoder):
    log = planted.with_columns(plays=pl.int_range(pl.len()) % 5 + 1)
    model = twinrec.fit(log, Recipe(encoder, [nn.BPR()]), epochs=2, dim=8, weight_col="plays")
    events = pl.DataFrame({"user_id": "new", "item_id": ["i3", "i50", "i7"], "plays": [1, 7, 3]})
    weights = np.zeros(120)
    weights[[3, 50, 7]] = 1, 3, 2
    vectors = model.ranker.scorers[0]
    expected = vectors.items @ dense_output(model, weights)
    lists = model.recommend(history=events, k=120, keep_seen=True)
    assert vectors.is_exact
    assert lists["score"].to_numpy() == pytest.approx(
        expected[model.item_ids.find(lists["item_id"])], abs=1e-5
    )


def test_a_subclass_with_its_own_formula_is_not_taken_for_exact(planted):
    class Squashed(nn.LightGCN):
        def __call__(self, network):
            return torch.tanh(super().__call__(network))

    model = twinrec.fit(planted, Recipe(Squashed(), [nn.BPR()]), epochs=1)
    assert not model.ranker.scorers[0].is_exact


def test_in_twincl_a_user_is_their_history(model):
    stranger = model.recommend(history=model.seen("u7"))
    assert stranger["user_id"].is_null().all()
    assert_frame_equal(stranger.drop("user_id"), model.recommend("u7").drop("user_id"))


def test_fresh_events_add_to_the_stored_ones_for_one_call(model):
    before, fresh = model.recommend("u0"), ["i1", "i7", "i13", model.seen("u0")[0]]
    both = model.recommend("u0", history=fresh)
    assert_frame_equal(
        both.drop("user_id"), model.recommend(history=[*model.seen("u0"), *fresh]).drop("user_id")
    )
    assert not both.equals(before)
    assert model.recommend("u0").equals(before)


def test_many_histories_in_one_call_are_each_ones_own(model):
    histories = {
        f"new{n}": [f"i{(7 * n + step) % 120}" for step in range(n % 4 + 1)] for n in range(1100)
    }
    histories["u3"] = ["i0"]
    frame = pl.DataFrame({"user": list(histories), "item": list(histories.values())}).explode(
        "item"
    )
    frame.write_csv("histories.csv")
    for given in histories, frame, frame.to_pandas(), Path("histories.csv"):
        lists = model.recommend(history=given, k=3)
        assert len(lists) == 3 * len(histories)
        for user in "new0", "new1099", "u3":
            assert_frame_equal(
                lists.filter(user_id=user), model.recommend(user, 3, history=histories[user])
            )
    some = model.recommend(["u5", "new1"], 3, history=frame)
    assert_frame_equal(some, pl.concat([model.recommend("u5", 3), lists.filter(user_id="new1")]))


def test_unknown_items_are_ignored_and_counted(model):
    with pytest.warns(IgnoredItems, match="ignored 2 unknown items"):
        lists = model.recommend(history=["i1", "gone", "i7", "i1", " i1", "lost"])
    assert lists.equals(model.recommend(history=["i1", "i7"]))
    details = model.recommend(history={"a": ["i1", "gone"], "b": ["x", "y"]}, k=1, details=True)
    assert details.select("user_id", "source", "ignored").rows() == [
        ("a", "model", 1),
        ("b", "popular", 2),
    ]


def test_an_unknown_user_gets_the_popular_items_and_is_told(model, planted, cli):
    popular = twinrec.fit(planted, "popular").recommend("u0", keep_seen=True)
    lists = model.recommend(["nobody", "u1"])
    assert lists.filter(user_id="nobody")["item_id"].equals(popular["item_id"])
    assert lists["source"].to_list() == ["popular"] * 10 + ["model"] * 10
    assert model.recommend(history=[])["item_id"].equals(popular["item_id"])
    model.save("model")
    assert "popular items" in cli("recommend", "model", "--user", "nobody").err
    outcome = cli("recommend", "model", "--history", "i1", "--history", "gone")
    assert outcome.out == model.recommend(history="i1").write_csv()
    assert "ignored 1 unknown item" in outcome.err


def test_ids_keep_their_type_beside_an_unknown_one():
    model = twinrec.fit(pl.DataFrame({"user": [1, 2], "item": [5, 6]}), epochs=1)
    assert model.recommend([1, 99], 1)["user_id"].to_list() == [1, 99]
    assert model.recommend([1, "x"], 1)["user_id"].to_list() == ["1", "x"]


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_explains_a_score_in_parts_that_add_up(planted, name):
    model = twinrec.fit(planted, name, epochs=2, dim=8)
    for user, history in ("u3", None), (None, ["i1", "i7"]), ("u3", ["i1"]), ("nobody", None):
        item, score = model.recommend(user, 1, history=history).select("item_id", "score").row(0)
        parts = model.explain(user, item, history=history)
        assert parts["contribution"].sum() == pytest.approx(score, rel=1e-3, abs=1e-6)
        assert (parts["item_id"].is_null() == (parts["kind"] != "history")).all()


def test_a_part_is_what_its_item_alone_would_give(model, cli):
    parts, history = model.explain("u3", "i9"), model.seen("u3")
    assert set(parts["item_id"]) == set(history)
    assert parts["contribution"].is_sorted(descending=True)
    for item, part in parts.select("item_id", "contribution").rows():
        alone = model.recommend(history=item, candidates=["i9"])["score"].item()
        assert part == pytest.approx(alone / len(history) ** 0.5, abs=1e-6)
    model.save("model")
    assert cli("explain", "model", "u3", "i9").out == parts.write_csv()
    assert cli("explain", "model", "--user", "u3", "--item", "i9").out == parts.write_csv()
    with pytest.raises(TwinrecError, match="no item 'gone'"):
        model.explain("u3", "gone")


def test_the_remainder_is_the_users_own_row(planted):
    model = twinrec.fit(planted, "lightgcn", epochs=3, dim=8)
    own = model.learnt["table"][3] / 4 @ model.ranker.scorers[0].items[9]
    assert model.explain("u3", "i9").row(-1) == (None, "own vector", pytest.approx(own, abs=1e-5))


def test_a_history_fades_as_the_training_log_did(planted):
    log = planted.with_columns(time=1_700_000_000 + 86400 * (pl.int_range(pl.len()) % 17))
    model = twinrec.fit(log, half_life="3d", epochs=2, dim=8)
    again = log.filter(user_id="u0").with_columns(user_id=pl.lit("new"))
    for history in again, twinrec.read(again, half_life="3d"):
        assert_frame_equal(
            model.recommend(history=history).drop("user_id"), model.recommend("u0").drop("user_id")
        )
