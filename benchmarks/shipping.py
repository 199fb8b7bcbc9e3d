"""Strangers, updates, the server and the index, with `twincl` on Yelp2018."""

import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from harness import Figure, in_a_new_process, median_seconds
from training import CONFIG

_SINGLE_USERS = range(0, 30_000, 30)
_EACH_USER = """
request = function() return wrk.format("GET", "/recommend?k=10&user=" .. math.random(0, 31667)) end
"""


def without_some_news(data):
    """Mark the old 95% of the pairs. The rest are all of some users' and items', and others."""
    import numpy as np

    random = np.random.default_rng(0)
    users, items = (random.random(size) < 0.015 for size in data.matrix.shape)
    new = users[data.pair_users()] | items[data.matrix.indices]
    new |= random.random(len(new)) < (0.05 - new.mean()) / (1 - new.mean())
    return ~new


def measure_accuracy(folder):
    import numpy as np
    import polars as pl

    import twinrec
    from twinrec.data.reading import read_test

    data = twinrec.read("yelp2018")
    whole = twinrec.fit(data, config=CONFIG, out=folder)
    test = read_test("yelp2018", whole.data)

    # Two models each leave out another tenth of the users, so both have as much to learn from.
    tenths = np.random.default_rng(0).integers(10, size=len(data.user_ids))[data.pair_users()]
    groups = [data.select(tenths == number).compact() for number in (0, 1)]
    models = [twinrec.fit(data.select(tenths != n).compact(), config=CONFIG) for n in (0, 1)]

    def recall(lists):
        hits = (
            test.to_frame()
            .join(lists, "user_id", "semi")
            .join(lists, ["user_id", "item_id"], "left")
        )
        return hits.group_by("user_id").agg(pl.col("rank").is_not_null().mean())["rank"].mean()

    recalls = [
        recall(
            pl.concat(
                m.recommend(history=g, k=20, details=True)
                for m, g in zip(each, groups, strict=True)
            )
        )
        for each in (models, models[::-1], [whole, whole])
    ]

    is_old = without_some_news(data)
    old = twinrec.fit(data.select(is_old).compact(), config=CONFIG)
    new = twinrec.update(old, data.select(~is_old).compact())
    updated = [model.evaluate(test, 20)["recall@20"] for model in (new, whole)]
    return recalls, updated, (new.summary["update"]["seconds"], whole.summary["seconds"])


def time_strangers(folder):
    from peer import als_with_vectors_of
    from threadpoolctl import threadpool_limits

    import twinrec

    model = twinrec.load(folder)
    peer, history = als_with_vectors_of(model)
    baskets = [model.seen(user).to_list() for user in _SINGLE_USERS]
    rows = [history[user] for user in _SINGLE_USERS]

    def theirs():
        return [peer.recommend(0, row, 10, recalculate_user=True) for row in rows]

    def theirs_on_one_thread():
        with threadpool_limits(1, "blas"):
            theirs()

    known, stranger, *peers = median_seconds(
        lambda: [model.recommend(user) for user in _SINGLE_USERS],
        lambda: [model.recommend(history=basket) for basket in baskets],
        theirs,
        theirs_on_one_thread,
        repeats=3,
    )
    return [1000 * seconds / len(baskets) for seconds in (known, stranger, min(peers))]


@contextmanager
def listening(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, *map(str, arguments), "--port", str(port)])
    try:
        while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
            time.sleep(0.2)
        yield port
    finally:
        server.terminate()
        server.wait()


def load(port, script, seconds, meanwhile=lambda: None):
    """Requests a second, the 99th percentile in milliseconds, and errors."""
    options = ["-t1", "-c16", f"-d{seconds}s", "--latency", "-s", script]
    with subprocess.Popen(
        ["wrk", *options, f"http://127.0.0.1:{port}"], stdout=subprocess.PIPE, text=True
    ) as wrk:
        meanwhile()
        output = wrk.stdout.read()
    number, unit = re.search(r"99%\s+([\d.]+)(\w+)", output).groups()
    errors = re.findall(r"(?:connect|read|write|timeout|responses:) (\d+)", output)
    rate = float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])
    return rate, float(number) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit], sum(map(int, errors))


def http_figures(folder):
    import httpx

    model, script = folder / "model", folder / "users.lua"
    script.write_text(_EACH_USER)
    if not shutil.which("wrk"):
        sys.exit("the HTTP benchmark needs wrk")
    in_a_new_process(save_without_a_user, model, folder / "next")
    with listening(Path(__file__).with_name("peer.py"), model) as port:
        theirs = [load(port, script, seconds) for seconds in (1, 8)][1]
    with listening("-m", "twinrec", "serve", model) as port:
        rate, slow, errors = [load(port, script, seconds) for seconds in (1, 8)][1]

        def swap():
            time.sleep(1)
            shutil.copytree(folder / "next", model, dirs_exist_ok=True)

        errors += load(port, script, 5, swap)[2]
        version = httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).json()["version"]
    detail = f"{rate:,.0f} against {theirs[0]:,.0f} a second"
    yield Figure("HTTP: times the requests of implicit", rate / theirs[0], 2, detail=detail)
    yield Figure("HTTP: p99 in ms", slow, at_most=25, detail=f"implicit: {theirs[1]:.0f} ms")
    yield Figure("HTTP: models taken up under load", version - 1, 1)
    yield Figure("HTTP: errors", errors, at_most=0)


def save_without_a_user(folder, out):
    import twinrec

    twinrec.load(folder).extend(forget_users=0).save(out)


def figures(folder):
    (strangers, updated, seconds), _ = in_a_new_process(measure_accuracy, folder / "model")
    for name, pair, floor in (
        ("Strangers, beside as much data", strangers[:2], 0.98),
        ("Strangers, beside every user's data", strangers[::2], 0.98),
        ("Update", updated, 0.99),
    ):
        detail = "{:.4f} against {:.4f}".format(*pair)
        yield Figure(f"{name}: share of the recall@20", pair[0] / pair[1], floor, detail=detail)
    detail = "{:.1f} s against {:.1f} s".format(*seconds)
    yield Figure("Update: share of the time", seconds[0] / seconds[1], None, 0.2, detail)
    yield from stranger_figures(folder)
    yield from http_figures(folder)


def stranger_figures(folder):
    (known, stranger, peer), _ = in_a_new_process(time_strangers, folder / "model")
    detail = f"{stranger:.3f} ms against {known:.3f} ms"
    yield Figure("A stranger's time over a known user's", stranger / known, None, 1.5, detail)
    detail = f"{stranger:.3f} ms against {peer:.3f} ms"
    yield Figure("A stranger: times as fast as implicit", peer / stranger, 1, detail=detail)


def measure_index():
    """A million items in 1,000 overlapping clusters, with lengths that vary as popularity does."""
    import numpy as np
    import polars as pl
    from scipy import sparse

    from twinrec import Recommender
    from twinrec.data.ids import Ids
    from twinrec.recommender.ranker import Ranker
    from twinrec.recommender.scorers import Vectors

    random = np.random.default_rng(0)
    centres = random.standard_normal((1000, 64), np.float32)

    def around(count):
        noise = 0.7 * random.standard_normal((count, 64), np.float32)
        lengths = random.lognormal(0, 0.2, (count, 1)).astype(np.float32)
        return (centres[random.integers(1000, size=count)] + noise) * lengths

    users, items = 4000, 1_000_000
    history = sparse.random_array((users, items), density=20 / items, rng=random, dtype=np.float32)
    ranker = Ranker(history.tocsr(), (Vectors(around(users), around(items)),))
    ids = (Ids(pl.int_range(count, eager=True)) for count in (users, items))
    started = time.perf_counter()
    model = Recommender(*ids, ranker, {"name": "generated"}, {}, {}).with_index()
    building = time.perf_counter() - started
    exact, near = (model.recommend(model.users, approximate=flag) for flag in (False, True))
    found = len(exact.join(near, ["user_id", "item_id"])) / len(exact)
    seconds = median_seconds(
        lambda: [model.recommend(user) for user in range(100)],
        lambda: [model.recommend(user, approximate=True) for user in range(100)],
        repeats=3,
    )
    return found, building, [10 * each for each in seconds]


def index_figures(_):
    (found, building, (exact, near)), _ = in_a_new_process(measure_index)
    yield Figure(
        "Index: share of the exact top 10", found, 0.95, detail=f"built in {building:.0f} s"
    )
    detail = f"{near:.2f} ms against {exact:.1f} ms"
    yield Figure("Index: times as fast for one user", exact / near, 10, detail=detail)
