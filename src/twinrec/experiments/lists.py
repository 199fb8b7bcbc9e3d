"""Another system's recommendations, read so that they can be scored like a model's."""

from typing import Any

import numpy as np
import polars as pl

from twinrec.data.codes import cleaned
from twinrec.data.columns import assign_roles, find_column
from twinrec.data.ids import Ids
from twinrec.data.numbers import parse_numbers
from twinrec.data.options import Reading
from twinrec.data.sources import tables
from twinrec.data.table import Table
from twinrec.errors import TwinrecError
from twinrec.experiments.bench import Bench
from twinrec.ranking.topk import Lists, places_in_runs
from twinrec.recommender.ranker import contains

_ORDERS = {"rank": 1, "position": 1, "score": -1}


def read_lists(name: str, source: Any, bench: Bench) -> Lists:
    """A row for each of the bench's test users. Seen items and duplicates are dropped."""
    train, test = bench.train, bench.test
    items = Ids(
        pl.concat([each.cast(pl.String) for each in (train.item_ids.values, test.new_items)])
    )
    users = Ids(train.user_ids.values.gather(test.users))
    named = {f"{role}_col": train.report.columns.get(role) for role in ("user", "item")}
    reading = Reading.of({"layout": "rows"} | named)
    frames = []
    for unopened in tables(source, reading):
        with unopened as table:
            frames.append(_entries(table, reading, users, items))
    entries = pl.concat(frames).filter(pl.col("row") >= 0)
    if not (entries["item"] >= 0).any():
        kind, ids = ("items", items) if len(entries) else ("users", users)
        raise TwinrecError(f"{name} has none of the test's {kind}, such as {ids.values[0]!r}")
    entries = entries.sort("row", "order", maintain_order=True)
    entries = entries.unique(["row", "id"], keep="first", maintain_order=True)
    rows, positions = entries["row"].to_numpy(), entries["item"].to_numpy()
    keep = np.ones(len(rows), bool)
    if not test.repeats:
        known = (positions >= 0) & (positions < len(train.item_ids))
        keep[known] = ~contains(train.matrix, test.users[rows[known]], positions[known])
    rows, positions = rows[keep], positions[keep]
    ranks = places_in_runs(rows)
    known = positions >= 0  # An item in neither log takes up its rank, and is a miss.
    return Lists(rows[known], ranks[known], positions[known], np.zeros(known.sum(), np.float32))


def _entries(table: Table, reading: Reading, users: Ids, items: Ids) -> pl.DataFrame:
    if table.header is None and table.sample.width > 2:
        raise TwinrecError("lists need a header, such as user_id,item_id,rank")
    roles = assign_roles(table, reading, remembered={"user_col", "item_col"})
    cells = pl.concat([table.sample.clear(), *table.batches(table.sample.columns)])
    order = np.zeros(len(cells))  # With no column for it, the file's own.
    for name, sign in _ORDERS.items():
        if column := find_column(table, name):
            order = sign * parse_numbers(cells[column].cast(pl.String), None, table.label(column))
            if np.isnan(order).any():
                raise TwinrecError(f"{table.label(column)} has an empty cell")
            break
    else:
        if others := set(cells.columns) - {roles["user"], roles["item"]}:
            names = ", ".join(sorted(map(table.label, others)))
            raise TwinrecError(f"does {names} order the lists? Call it rank or score, or remove it")
    (user_ids, user_of), (item_ids, item_of) = (
        cleaned(cells[roles[role]], table.label(roles[role])) for role in ("user", "item")
    )
    return pl.DataFrame(
        {
            "row": users.find(user_ids)[user_of],
            "item": items.find(item_ids)[item_of],
            "id": item_ids.gather(item_of),
            "order": order,
        }
    )
