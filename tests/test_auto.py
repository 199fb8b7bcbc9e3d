"""The default model: its plan, its search, and the blend that comes out."""

import signal
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from logs import latent_factors
from polars.testing import assert_frame_equal

import twinrec
from twinrec import TwinrecError
from twinrec.data.splits import has_sequence
from twinrec.data.trends import recent_counts, trends, with_news
from twinrec.recipes.blending import trait
from twinrec.recipes.config import resolve
from twinrec.training.planning import Plan, Size
from twinrec.training.weighing import _smooth_ndcg

YELP = Size(31_668, 38_048, 1_237_259, 88)


@pytest.fixture(scope="module")
def parts():
    return twinrec.split(twinrec.read(latent_factors(400, 300, 25).drop("plays", "time")))


@pytest.fixture(scope="module")
def chosen(parts):
    return twinrec.fit(parts[0], test=parts[1], device="cpu")


def plan(size, **settings):
    return Plan.of(resolve(None, None, settings), size)


def test_it_is_the_default_and_beats_its_parts(parts, chosen):
    assert chosen.recipe["name"] == "auto"
    for name in "popular", "itemknn":
        other = twinrec.fit(parts[0], name).evaluate(parts[1])
        assert chosen.summary["test"]["metrics"]["ndcg@20"] > other["ndcg@20"]
    assert resolve(None, None, {"schedule": "paper"}).name == "twincl"


def test_the_summary_has_each_candidate_and_the_best_is_kept(chosen):
    candidates = chosen.summary["auto"]["candidates"]
    kept = [each for each in candidates if each["kept"]]
    assert len(candidates) > 3
    assert kept[-1]["ndcg@20"] == chosen.summary["validation"]["metrics"]["ndcg@20"]
    assert kept[-1]["ndcg@20"] > 0.99 * max(each["ndcg@20"] for each in candidates)
    key, value = kept[-1]["change"].split(", ")[0].split()
    assert chosen.summary["auto"]["settings"][key] == float(value)


def test_the_saved_recipe_repeats_the_model_with_no_search(parts, chosen):
    chosen.save("model")
    again = twinrec.fit(parts[0], config="model/recipe.toml", device="cpu", out="model")
    assert again.summary["auto"]["candidates"] == []
    assert_frame_equal(*(m.recommend(m.users) for m in (again, chosen)), check_exact=True)


def test_a_recipe_file_of_the_users_own_is_left_alone(chosen):
    chosen.save("model")
    Path("model/recipe.toml").write_text("dim = 3")
    chosen.save("model")
    assert tomllib.loads(Path("model/recipe.toml").read_text()) == {"dim": 3}


def test_the_test_log_has_no_say(parts, chosen):
    assert twinrec.fit(parts[0], device="cpu").summary["auto"] == chosen.summary["auto"]


def test_given_settings_stay(parts):
    given = {"dim": 12, "softmax.temperature": 0.33, "itemknn.weight": 0.01, "blend.length": 0.1}
    choice = twinrec.fit(parts[0], **given).summary["auto"]
    assert choice["candidates"]
    assert given.items() <= choice["settings"].items()


def test_a_blend_answers_for_strangers_and_explains_exactly(chosen):
    assert len(chosen.ranker.scorers) > 1
    user = chosen.users[7]
    lists = chosen.recommend(user)
    stranger = chosen.recommend(history=chosen.seen(user))
    assert_frame_equal(lists.drop("user_id"), stranger.drop("user_id"), rel_tol=1e-4)
    item, score = lists.select("item_id", "score").row(0)
    explained = chosen.explain(user, item)
    assert explained["contribution"].sum() == pytest.approx(score, rel=1e-4)
    assert set(explained["kind"]) <= {"history", "popularity"}
    audience = chosen.audience(item, 1000).filter(user_id=user)
    assert audience["score"].item() == pytest.approx(score, rel=1e-4)


def test_an_index_finds_what_only_co_occurrence_proposes(parts):
    model = twinrec.fit(parts[0], epochs=1, dim=2, **{"itemknn.weight": 100})
    assert model.with_index().index.recall > 0.95


def test_export_says_what_the_vectors_leave_out(chosen, cli):
    chosen.save("model")
    assert "The vectors leave out" in cli("export", "model", "--out", "vectors").err


def test_popularity_wins_where_there_is_nothing_else():
    log = latent_factors(1500, 500, 8, sharpness=0).drop("plays", "time")
    train, test = twinrec.split(twinrec.read(log))
    result = twinrec.fit(train, test=test).summary["test"]
    assert result["metrics"]["recall@20"] > 0.98 * result["popular"]["recall@20"]


def test_fifty_rows_train():
    model = twinrec.fit(twinrec.demo_log().head(50))
    assert len(model.recommend("ann", 3)) == 3


def test_a_budget_is_for_auto_alone(planted, cli):
    with pytest.raises(TwinrecError, match="--budget is for the model auto"):
        twinrec.fit(planted, "twincl", budget="30s")
    with pytest.raises(TwinrecError, match="with epochs set there is none"):
        twinrec.fit(planted, budget="30s", epochs=3)
    assert "30s, 10m or 2h" in cli("train", "log.csv", "--budget", "soon").err


def test_a_larger_budget_buys_more_search_and_dimensions():
    small, usual, large = (plan(YELP, budget=budget) for budget in ("4s", None, "1h"))
    assert 0 == small.searching < usual.searching < large.searching
    assert [each.wider.get("dim", 64) for each in (small, usual, large)] == [64, 256, 512]


@given(st.floats(2, 8), st.floats(1, 200), st.floats(0, 4.5))
def test_a_plan_keeps_to_its_budget_unless_nothing_is_left_to_give_up(
    digits, degree, budget_digits
):
    size = Size(10**digits / degree, 10 ** (digits * 0.7), 10**digits, 2 * degree)
    made = plan(size, budget=10**budget_digits)
    final = resolve(made.start, None, made.wider)
    steps = final.epochs * len(final.schedule.steps(int(size.pairs)))
    assert (
        made.sampling + made.searching + size.delivering(final) <= made.budget * 1.01 or steps == 1
    )


def test_a_budget_too_small_for_an_epoch_cuts_it_and_the_histories():
    start = plan(Size(316_680, 380_480, 12_400_000, 106), budget="20s").start
    assert (start.epochs, start.closed_forms[0].history) == (1, 50)
    assert 1 / 64 < start.schedule.epoch_share < 0.5


def test_the_summary_and_the_report_say_what_a_tiny_budget_bought(cli, planted):
    planted.write_csv("log.csv")
    said = " ".join(cli("train", "log.csv", "--budget", "0.1s", "--out", "model").out.split())
    assert "With a budget of 0.1 s there is no room for a search" in said
    cut = "--epochs", 2, "--set", "epoch_share=0.004"
    said = cli("train", "log.csv", *cut, "--out", "model").out
    assert "no room" not in said
    assert "for 2 epochs cut to 0.4%" in said
    cli("report", "model", "--out", "page.html")
    assert "for 2 epochs cut to 0.4%" in Path("page.html").read_text("utf-8")


def test_a_given_budget_also_pays_for_what_the_search_adds_to_the_final_run(parts, monkeypatch):
    made = plan(YELP, budget="2m")
    assert made.surcharge({}) == 0 < made.surcharge({"lightgcn.layers": 4})
    assert made.surcharge({"epochs": 12}) > 20

    monkeypatch.setattr(Plan, "surcharge", lambda _, changes: 99 * len(changes))
    assert len(twinrec.fit(parts[0], budget="9s").summary["auto"]["candidates"]) == 1


def test_work_past_the_cache_is_dearer():
    recipe, large = plan(YELP).start, Size(*(10 * each for each in YELP[:3]), YELP.history)
    assert 12 < large.training(recipe) / YELP.training(recipe) < 15


def test_a_tiny_log_does_not_use_up_a_large_budget():
    assert 0 < plan(Size(90, 300, 1000, 12), budget="1h").searching <= 5


def test_a_large_log_is_searched_on_a_sample():
    made = plan(Size(2e6, 3e5, 5e7, 60))
    assert made.sampling
    assert made.share < 1
    assert not plan(YELP, budget="2m").sampling  # It affords five candidates on the whole log.


def test_a_sample_proposes_and_the_whole_log_decides_and_a_resumed_search_agrees(
    parts, monkeypatch
):
    start = plan(Size.of(parts[0].matrix)).start
    made = Plan(9, start, {}, searching=4, users=500, sampling=3, share=0.5)
    monkeypatch.setattr(Plan, "of", lambda *_: made)
    model = twinrec.fit(parts[0])
    candidates = model.summary["auto"]["candidates"]
    sampled, whole = ([c for c in candidates if c["share"] == share] for share in (0.5, 1))
    assert candidates == sampled + whole
    assert sampled[0]["change"] == whole[0]["change"] == "the first settings"
    proposed = {each["change"].split()[0] for each in sampled[1:] if each["kept"]}
    assert proposed
    assert not any("temperature" in each["change"] for each in sampled)
    assert proposed <= set(whole[1]["change"].split())
    validation = model.summary["validation"]
    assert validation["users"] > 300
    assert validation["metrics"]["ndcg@20"] >= whole[0]["ndcg@20"]

    def stop(trainer):
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        twinrec.fit(parts[0], out="model", watch=stop)
    assert twinrec.fit(parts[0], out="model", resume=True).summary["auto"] == model.summary["auto"]


def test_smooth_ndcg_is_the_real_one_when_the_scores_are_far_apart(monkeypatch):
    monkeypatch.setattr("twinrec.training.weighing._SHARPNESS", 1e4)
    scores, places = torch.arange(100.0).flip(0).repeat(3, 1), torch.tensor([0, 3, 90])
    gain = _smooth_ndcg(scores, torch.zeros(3, 100), places, torch.ones(3))
    assert gain == pytest.approx(1 + 1 / np.log2(5), rel=0.03)


def test_crowding_is_a_soft_count_of_the_pairs_near_an_item(model):
    vectors, history = model.ranker.scorers[0], model.ranker.history
    near = np.log(np.exp(8 * vectors.unit_items @ vectors.unit_users.T) @ history.sum(axis=1))
    expected = near - np.average(near, weights=history.sum(axis=0))
    assert trait("crowding", vectors, history) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("order", "expected"),
    [(["time"], True), (["user_id", "time"], True), (["item_id"], False), (["title"], False)],
)
def test_a_log_sorted_by_item_has_no_sequence(order, expected):
    log = latent_factors(60, 50, 10).with_columns(title=pl.col("item_id").hash())
    assert has_sequence(twinrec.read(log.sort(order).select("user_id", "item_id"))) is expected


def test_the_latest_split_takes_each_users_last_rows():
    rows = [(user, (7 * step + user) % 23) for step in range(10) for user in range(4)]
    data = twinrec.read(pl.DataFrame(rows, ["user_id", "item_id"], orient="row"))
    train, test = twinrec.split(data, "latest")
    assert (train.to_frame().rows(), test.to_frame().rows()) == (rows[:32], rows[32:])


@pytest.mark.parametrize(("lifetime", "low", "high"), [(None, 0, 0.1), (0.1, 1, 9)])
def test_trends_are_found_only_where_items_come_and_go(lifetime, low, high):
    data = twinrec.read(latent_factors(800, 200, 30, lifetime=lifetime).drop("plays"))
    found = trends(recent_counts(data), data.matrix.sum(axis=0))
    assert low <= found.std() < high


def test_news_fade_the_recent_counts_as_reading_the_whole_log_does():
    log = latent_factors(800, 50, 10, lifetime=0.1).drop("plays")
    whole = twinrec.read(log)
    is_old = whole.timeline.latest < np.quantile(whole.timeline.latest, 0.98)
    news = whole.select(~is_old).matrix.sum(axis=0)
    counts = with_news(recent_counts(whole.select(is_old)), news, len(log))
    assert counts == pytest.approx(recent_counts(whole), rel=0.15, abs=0.5)


def test_a_trend_helps_after_a_cut_in_time_and_outlasts_an_update():
    log = latent_factors(500, 400, 40, lifetime=0.1).drop("plays")
    tenth = len(log) // 10
    old, news, future = log[: -2 * tenth], log[-2 * tenth : -tenth], log[-tenth:]
    recalls = []
    for trend in 0, 1:
        twinrec.fit(old, epochs=10, trend=trend, out="model")
        recalls.append(twinrec.update("model", news).evaluate(future)["recall@20"])
    assert recalls[1] > 1.5 * recalls[0]


def test_old_events_that_arrive_late_set_no_trend():
    log = latent_factors(100, 50, 10, lifetime=0.1).drop("plays")
    model = twinrec.fit(log, epochs=1)
    news = log.head(20).with_columns(item_id=999)
    late, fresh = (
        model.extend(news.with_columns(time=time)) for time in (log["time"].min(), 2 * 10**9)
    )
    assert late.recent[-1] == 0 < fresh.recent[-1]


def test_another_model_takes_the_recipe_file_away(chosen, planted):
    chosen.save("model")
    twinrec.fit(planted, "popular", out="model")
    assert not Path("model/recipe.toml").exists()


@pytest.mark.parametrize("change", ["news", "forget"])
def test_extending_leaves_each_items_own_trend(change):
    log = latent_factors(500, 400, 40, lifetime=0.1).drop("plays")
    model = twinrec.fit(log, epochs=2)
    if change == "news":
        changed = model.extend(log.tail(1).with_columns(user_id=999))
    else:
        changed = model.extend(forget_users=model.users[0])
    items = model.item_ids.find(changed.items)
    for before, after in zip(model.ranker.scorers, changed.ranker.scorers, strict=True):
        if before.name == "co-occurrence":
            assert after.factors == pytest.approx(before.factors[items])
        if before.name == "popularity":
            rates = before.items / model.ranker.history.sum(axis=0)
            assert after.items == pytest.approx(rates[items] * changed.ranker.history.sum(axis=0))
