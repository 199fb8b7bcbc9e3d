"""Every command and Python call, on a tiny log, on Yelp2018 and on ten times that."""

import sys
import time

from harness import Figure, command, in_a_new_process
from scale import log
from shipping import listening

_TEST_USERS = 10_000


def prepare(name, folder):
    """Write a log, a test log and 1% of news as Parquet. Return a user and an item."""
    import numpy as np
    import polars as pl

    import twinrec

    data = twinrec.read(twinrec.demo_log().head(1000) if name == "1,000 rows" else str(log(name)))
    frame = data.to_frame()
    draws = np.random.default_rng(0).random(len(frame))
    tested = pl.col("user_id").is_in(data.user_ids.values.head(_TEST_USERS).implode())
    frame.filter(draws > 0.06).write_parquet(f"{folder}/log.parquet")
    frame.filter(draws < 0.05, tested).write_parquet(f"{folder}/test.parquet")
    frame.filter(draws >= 0.05, draws <= 0.06).write_parquet(f"{folder}/news.parquet")
    return frame.filter(draws > 0.06).row(100)


def time_python(folder, user, item):
    import twinrec

    seconds = {}

    def timed(name, call, *arguments, **options):
        started, result = time.perf_counter(), call(*arguments, **options)
        seconds[name] = time.perf_counter() - started
        return result

    twinrec.update(
        twinrec.fit(twinrec.demo_log(20), "twincl", epochs=1), epochs=1, forget_users="ann"
    )
    data = timed("read", twinrec.read, f"{folder}/log.parquet")
    timed("split", twinrec.split, data)
    timed("fit, itemknn", twinrec.fit, data, "itemknn")
    timed("fit, an epoch of twincl", twinrec.fit, data, "twincl", epochs=1)
    model = timed("load", twinrec.load, f"{folder}/model")
    timed("recommend, the first call", model.recommend, user)
    timed("recommend", model.recommend, user)
    timed("recommend, a history, the first call", model.recommend, history=[item])
    timed("recommend, up to 10,000 users", model.recommend, model.users.head(_TEST_USERS))
    timed("similar, the first call", model.similar, item)
    timed("similar_users, the first call", model.similar_users, user)
    timed("audience, the first call", model.audience, item)
    timed("explain", model.explain, user, item)
    timed("search, the first call", model.search, "1")
    timed("evaluate", model.evaluate, f"{folder}/test.parquet")
    timed("extend", model.extend, f"{folder}/news.parquet")
    timed("update", twinrec.update, model, f"{folder}/news.parquet")
    timed("save", model.save, f"{folder}/copy")
    timed("export", model.export, f"{folder}/exported")
    return seconds


def time_commands(folder, user, item):
    source, test, model = folder / "log.parquet", folder / "test.parquet", folder / "model"
    lines = {
        "inspect": ("inspect", source),
        "split": ("split", source, "--out", folder / "parts"),
        "train --model twincl --epochs 1": (
            "train",
            source,
            "--model",
            "twincl",
            "--epochs",
            1,
            "--out",
            model,
        ),
        "train --budget 30s": ("train", source, "--budget", "30s", "--out", folder / "auto"),
        "recommend --user": ("recommend", model, "--user", user),
        "recommend --history": ("recommend", model, "--history", item),
        "recommend --all": ("recommend", model, "--all", "--out", folder / "all.parquet"),
        "similar": ("similar", model, item),
        "audience": ("audience", model, item),
        "explain": ("explain", model, "--user", user, "--item", item),
        "evaluate": ("evaluate", model, test),
        "update": ("update", model, folder / "news.parquet", "--out", folder / "updated"),
        "export": ("export", model, "--out", folder / "vectors"),
        "index": ("index", folder / "updated"),
        "report": ("report", model),
        "compare --models itemknn": (
            "compare",
            source,
            "--test",
            test,
            "--models",
            "itemknn",
            "--out",
            folder / "compared",
        ),
        "tune --model itemknn --trials 1": (
            "tune",
            source,
            "--model",
            "itemknn",
            "--trials",
            1,
            "--out",
            folder / "best.toml",
        ),
    }
    seconds = {}
    for name, line in lines.items():
        seconds[name] = command(*line).seconds
        print(f"{name}: {seconds[name]:.2f} s", file=sys.stderr)
    started = time.perf_counter()
    with listening("-m", "twinrec", "serve", model):
        return seconds | {"serve, until it listens": time.perf_counter() - started}


def figures(folder):
    """No targets. The measured value is Yelp2018's, and the detail has the other two."""
    columns = []
    for name in "1,000 rows", "yelp2018", "ten-times":
        (place := folder / str(len(columns))).mkdir()
        (user, item), _ = in_a_new_process(prepare, name, place)
        commands = {f"twinrec {k}": v for k, v in time_commands(place, user, item).items()}
        columns.append(commands | in_a_new_process(time_python, place, user, item)[0])
        print(name, {key: round(value, 4) for key, value in columns[-1].items()}, file=sys.stderr)
    for key, seconds in columns[1].items():
        detail = f"1,000 rows: {columns[0][key]:.3g}; ten times: {columns[2][key]:.3g}"
        yield Figure(f"`{key}`: seconds", seconds, detail=detail)
    for line in ("demo",), ("models",), ("reproduce",):
        yield Figure(f"`twinrec {line[0]}`: seconds", command(*line).seconds)
