"""The default model: on the public sets, with a small budget, and on logs unlike them."""

import time
from statistics import mean

from harness import Figure, in_a_new_process
from training import textbook_step, train

TARGETS = {"yelp2018": (0.0760, 0.0632), "gowalla": (0.1975, 0.1660)}
SMALL_BUDGET = "5s"
BASELINES = ("popular", "itemknn", "als", "twincl")
OTHER_LOGS = ("dense", "sparse", "plays", "time", "thin yelp2018", "thin gowalla")


def time_one_user(folder):
    import twinrec

    model = twinrec.load(folder)
    model.recommend(0)
    started = time.perf_counter()
    for user in range(0, 25_000, 25):
        model.recommend(user)
    return time.perf_counter() - started, model.recipe["dim"]


def figures(folder):
    for data, floors in TARGETS.items():
        step = textbook_step()
        runs = [train(folder, "--seed", seed, data=data) for seed in range(3)]
        step = mean([step, textbook_step()])
        for metric, floor in zip(("recall@20", "ndcg@20"), floors, strict=True):
            values = [metrics[metric] for _, metrics in runs]
            each = ", ".join(f"{value:.4f}" for value in values)
            yield Figure(f"{data}: {metric}", mean(values), floor, detail=each)
        seconds = mean(outcome.seconds for outcome, _ in runs)
        yield Figure(f"{data}: textbook steps", seconds / step, None, 300, f"{seconds:.0f} s")
        yield Figure(f"{data}: peak GB", max(run.gigabytes for run, _ in runs), None, 3)
        (milliseconds, dim), _ = in_a_new_process(time_one_user, folder / "model")
        size = sum(path.stat().st_size for path in (folder / "model").rglob("*.*")) / 1e6
        detail = f"{dim} dimensions, {size:.0f} MB"
        yield Figure(f"{data}: ms for one user's top 10", milliseconds, None, 2, detail)


def race_als(name):
    import twinrec

    data, results = twinrec.read(name), []
    for model, options in ("als", {"dim": 256}), ("auto", {"budget": SMALL_BUDGET}):
        twinrec.fit(twinrec.demo_log(100), model, epochs=1)  # Imports.
        started = time.perf_counter()
        if model == "als":  # With no validation, as in implicit itself.
            scorers = twinrec.preset("als").closed_forms[0](data.matrix, **options)
            seconds = time.perf_counter() - started
            trained = _with_scorer(data, scorers)
        else:
            trained = twinrec.fit(data, device="cpu", **options)
            seconds = time.perf_counter() - started
        metrics = trained.evaluate(name, 20)
        results.append((metrics["recall@20"], metrics["ndcg@20"], seconds))
    return results


def _with_scorer(data, scorer):
    from twinrec import Recommender
    from twinrec.recommender.ranker import Ranker

    ranker = Ranker(data.matrix, (scorer,))
    return Recommender(data.user_ids, data.item_ids, ranker, {}, data.describe(), {})


def budget_figures(_):
    for data, known in ("yelp2018", 0.0677), ("gowalla", 0.1683):
        (theirs, ours), _ = in_a_new_process(race_als, data)
        detail = "{:.4f} / {:.4f} against ALS's {:.4f} / {:.4f}".format(*ours[:2], *theirs[:2])
        floor = round(max(known, theirs[0]), 4)
        yield Figure(f"{data}, --budget {SMALL_BUDGET}: recall@20", ours[0], floor, detail=detail)
        detail = f"{ours[2]:.1f} s against {theirs[2]:.1f} s"
        yield Figure(f"{data}: share of ALS's time", ours[2] / theirs[2], None, 0.5, detail)


def other_log(kind):
    """About 100,000 pairs."""
    import numpy as np
    from logs import latent_factors

    import twinrec

    if kind.startswith("thin"):
        data = twinrec.read(kind.split()[1])
        degrees = np.diff(data.matrix.indptr)[data.pair_users()]
        return data.select(np.random.default_rng(0).random(len(degrees)) * degrees < 4).compact()
    if kind == "time":
        return twinrec.read(latent_factors(3000, 4000, 50, lifetime=0.15).drop("plays"))
    if kind == "plays":
        return twinrec.read(
            latent_factors(2500, 8000, 50, 16, 2.5).drop("time"), weight_col="plays"
        )
    sizes = {"dense": (1000, 1500, 125), "sparse": (32_000, 4000, 3.75)}[kind]
    return twinrec.read(latent_factors(*sizes).drop("plays", "time"))


def recalls_on(kind):
    import twinrec

    data, test = twinrec.split(other_log(kind))
    models = {name: twinrec.fit(data, name, device="cpu") for name in ("auto", *BASELINES)}
    recalls = {name: model.evaluate(test, 20)["recall@20"] for name, model in models.items()}
    return recalls, models["auto"].summary["seconds"], data.matrix.nnz


def other_figures(_):
    for kind in OTHER_LOGS:
        (recalls, seconds, pairs), _ = in_a_new_process(recalls_on, kind)
        detail = ", ".join(f"{name} {value:.4f}" for name, value in recalls.items())
        best = max(recalls[name] for name in BASELINES)
        yield Figure(f"{kind}: over the best other", recalls["auto"] / best, 1, detail=detail)
        yield Figure(f"{kind}: seconds", seconds, None, 30, f"{pairs:,} pairs")


def filter_figures(folder):
    for name in "itemknn", "gfcf", "chebycf":
        for data in ["gowalla"] if name == "chebycf" else TARGETS:  # It has Gowalla's settings.
            outcome, metrics = train(folder, "--model", name, data=data)
            detail = f"NDCG {metrics['ndcg@20']:.4f}, {outcome.seconds:.0f} s"
            yield Figure(f"{name}, {data}: recall@20", metrics["recall@20"], detail=detail)
