"""From a CSV with text ids to a sparse matrix, beside pandas."""

import time
from statistics import median

from harness import Figure, in_a_new_process

ROWS = 10_000_000


def write_log(path, rows):
    """Twenty rows a user and a hundred an item, both skewed, in random order."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    users, items = ((random.random(rows) ** 2 * rows / each).astype(int) for each in (20, 100))
    pl.DataFrame({"user": users, "item": items}).select(
        user_id=pl.format("user-{}", "user"), item_id=pl.format("SKU-{}", "item")
    ).write_csv(path)


def with_twinrec(path):
    from twinrec import read

    start = time.perf_counter()
    matrix = read(path).matrix
    return time.perf_counter() - start, int(matrix.nnz)


def with_pandas(path):
    import numpy as np
    import pandas as pd
    from scipy import sparse

    start = time.perf_counter()
    frame = pd.read_csv(path)
    users, items = (pd.factorize(frame[name])[0] for name in ("user_id", "item_id"))
    matrix = sparse.csr_array((np.ones(len(frame), np.float32), (users, items)))
    return time.perf_counter() - start, int(matrix.nnz)


def figures(folder):
    large, small = folder / "large.csv", folder / "small.csv"
    in_a_new_process(write_log, large, ROWS)
    in_a_new_process(write_log, small, ROWS // 10)
    jobs = (with_twinrec, large), (with_pandas, large), (with_twinrec, small)
    rounds = [[in_a_new_process(*job) for job in jobs] for _ in range(5)]
    runs = list(zip(*rounds, strict=True))
    assert len({pairs for (_, pairs), _ in runs[0] + runs[1]}) == 1, "the readers disagree"
    ours, theirs, tenth = (median(seconds for (seconds, _), _ in each) for each in runs)
    our_peak, their_peak, _ = (median(peak for _, peak in each) for each in runs)

    detail = f"{ours:.2f} s against {theirs:.2f} s"
    yield Figure("10 million rows: times as fast as pandas", theirs / ours, 3, detail=detail)
    detail = f"{our_peak:.2f} GB against {their_peak:.2f} GB"
    yield Figure("Its peak memory over pandas'", our_peak / their_peak, at_most=0.5, detail=detail)
    yield Figure("Its time over that of 1 million rows", ours / tenth, at_most=12)
