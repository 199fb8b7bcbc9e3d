"""Large generated logs, on one process and on two ranks."""

import json
import sys
import time
from pathlib import Path

from harness import Figure, command, in_a_new_process, python
from training import CONFIG, textbook_step

LOGS = Path(__file__).parents[1] / "build/logs"
# Users, items and events. A few percent of the events repeat a pair.
SIZES = {"ten-times": (316_680, 380_480, 12_800_000), "large": (2_000_000, 300_000, 50_000_000)}
_TASTES, _TIMED_STEPS = 200, 6
_BUDGETS_STEP = 1.7  # Seconds of a textbook step, on the machine that a budget is stated for.
_TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"


def generate(name):
    from logs import planted_tastes

    (folder := LOGS / f"{name}.partial").mkdir(parents=True, exist_ok=True)
    for number, chunk in enumerate(planted_tastes(*SIZES[name], _TASTES)):
        chunk.write_parquet(folder / f"{number:03}.parquet")
    folder.rename(LOGS / name)


def log(name):
    """A folder of Parquet files, which is made once."""
    if name in SIZES and not (LOGS / name).exists():
        in_a_new_process(generate, name)
    return LOGS / name if name in SIZES else name


def timed_fit(source, options):
    """Train twincl, and return an epoch's seconds by its median step, and the whole run's."""
    import numpy as np

    import twinrec

    marks = []
    model = twinrec.fit(
        source,
        "twincl",
        device="cpu",
        watch=lambda trainer: marks.append((time.perf_counter(), len(trainer.steps))),
        **options,
    )
    epoch = np.median(np.diff([mark for mark, _ in marks])) * marks[0][1]
    return {"epoch": epoch, "whole": model.summary["seconds"], "pairs": model.data["pairs"]}


def taste_share(folder):
    """Of a sample's top 10s without the hubs, the share that is of one of the user's tastes."""
    import numpy as np
    from logs import user_tastes

    import twinrec

    model = twinrec.load(folder)
    lists = model.recommend(model.users.gather_every(1000), deny=[0, 1, 2])
    tastes = user_tastes(SIZES["large"][0], _TASTES)[lists["user_id"]]
    return float(np.mean((tastes == lists["item_id"].to_numpy()[:, None] % _TASTES).any(axis=1)))


def validation_share(source):
    import twinrec
    from twinrec.training.length import Validation

    spent = []

    def timed(method):
        def call(*arguments, **options):
            started, result = time.perf_counter(), method(*arguments, **options)
            spent.append(time.perf_counter() - started)
            return result

        return call

    Validation.__init__, Validation.check = timed(Validation.__init__), timed(Validation.check)
    Validation.score = timed(Validation.score)
    data = twinrec.read(twinrec.demo_log(int(source)) if source.isdigit() else source)
    seconds = twinrec.fit(data, "twincl", device="cpu").summary["seconds"]
    return sum(spent), seconds, data.matrix.nnz


def figures(_):
    (usual, _), (wide, _), (tenfold, peak) = (
        in_a_new_process(timed_fit, log(name), {"epochs": epochs, "dim": dim})
        for name, epochs, dim in (("yelp2018", 2, 64), ("yelp2018", 1, 256), ("ten-times", 1, 64))
    )
    for name, run, most in ("Ten times the log", tenfold, 15), ("256 dimensions", wide, 4.5):
        detail = f"{run['epoch']:.1f} s against {usual['epoch']:.1f} s; {run['pairs']:,} pairs"
        yield Figure(
            f"{name}: an epoch over Yelp2018's", run["epoch"] / usual["epoch"], None, most, detail
        )
    yield Figure("Ten times the log: peak GB", peak, None, 3.5)
    for source in "90", "9000", "yelp2018":
        (spent, seconds, pairs), _ = in_a_new_process(validation_share, source)
        detail = f"{spent:.2f} s of {seconds:.1f} s"
        yield Figure(f"Validation's share, {pairs:,} pairs", spent / seconds, None, 0.1, detail)


def large_figures(folder):
    run, peak = in_a_new_process(timed_fit, log("large"), {"epochs": 1, "out": folder / "model"})
    detail = f"{run['pairs']:,} pairs; {run['whole']:.0f} s with reading and delivering"
    yield Figure("50 million events: minutes an epoch", run["epoch"] / 60, None, 10, detail)
    yield Figure("50 million events: peak GB", peak, None, 10)
    share, _ = in_a_new_process(taste_share, folder / "model")
    yield Figure(
        "50 million events: lists in the planted tastes", share, 0.9, detail="chance: 0.015"
    )


def budget_figures(folder):
    for name, budget in ("yelp2018", 30), ("ten-times", 30), ("ten-times", 120), ("large", 300):
        allowed = budget * textbook_step() / _BUDGETS_STEP
        options = "--budget", f"{budget}s", "--device", "cpu", "--out", folder / "model"
        run = command("train", log(name), *options)
        detail = f"{run.seconds:.0f} s of {allowed:.0f} s; {run.gigabytes:.1f} GB"
        yield Figure(
            f"{name}, {budget} s: share of the budget", run.seconds / allowed, detail=detail
        )


class _Enough(Exception):
    pass


def time_steps(source):
    """As a program, alone or under torchrun: print a step's seconds and this process's peak."""
    import resource

    import numpy as np

    import twinrec

    marks = []

    def watch(_):
        marks.append(time.perf_counter())
        if len(marks) > _TIMED_STEPS * (1 if source != "yelp2018" else 15):
            raise _Enough

    try:
        twinrec.fit(
            source, "twincl", epochs=2, threads=1, device="cpu", distributed=True, watch=watch
        )
    except _Enough:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        sys.stdout.write(json.dumps([np.median(np.diff(marks)), peak]) + "\n")


def rank_figures(folder):
    for name in "yelp2018", "large":
        alone, peak = json.loads(python(__file__, log(name)).output)
        lines = python(*_TORCHRUN, "--nproc-per-node=2", __file__, log(name)).output.splitlines()
        shared, shared_peak = map(max, zip(*map(json.loads, lines), strict=True))
        detail = f"{shared:.3f} s against {alone:.3f} s a step"
        yield Figure(f"Two ranks, {name}: times as fast", alone / shared, 1.6, detail=detail)
        detail, most = (
            f"{shared_peak:.2f} GB against {peak:.2f} GB",
            0.65 if name == "large" else None,
        )
        yield Figure(
            f"Two ranks, {name}: share of the memory", shared_peak / peak, None, most, detail
        )
    recalls = []
    for launcher in (*_TORCHRUN, "--nproc-per-node=2"), ():
        options = "--config", CONFIG, "--device", "cpu", "--out", folder / "model"
        python(*launcher, "-m", "twinrec", "train", "yelp2018", *options)
        metrics = json.loads(command("evaluate", folder / "model", "yelp2018", "--json").output)
        recalls.append(metrics["recall@20"])
    detail = "{:.4f} against {:.4f}".format(*recalls)
    yield Figure("Two ranks: share of the recall@20", recalls[0] / recalls[1], 0.99, 1.01, detail)


if __name__ == "__main__":
    time_steps(sys.argv[1])
