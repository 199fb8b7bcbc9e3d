"""Titles and other facts about items, from a file of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twinrec.data.codes import cleaned
from twinrec.data.columns import find_column, listing, named_columns
from twinrec.data.ids import Ids
from twinrec.data.names import is_column_name, plain
from twinrec.data.options import Reading
from twinrec.data.sources import tables
from twinrec.data.table import Table
from twinrec.errors import TwinrecError


def read_catalog(
    source: Any, items: Ids, log: Mapping[str, Any], encoding: str | None
) -> tuple[pl.DataFrame, NDArray[np.bool_], pl.Series]:
    """Return the source's other columns, which of those rows it had, and its unknown ids.

    There is a row for each of `items` in order, and then for each unknown id. `log` describes the
    training log. Of two rows for one item, the first counts.
    """
    log_column = log["columns"].get("item", "item_id")
    encoding = encoding or log["options"].get("encoding")
    reading = Reading.of(
        {"encoding": encoding, "layout": "rows", "item_col": log_column, "user_col": "id"}
    )
    frames = []
    try:
        for unopened in tables(source, reading):
            with unopened as table:
                frames.append(_with_ids(table, log_column))
    except TwinrecError as error:
        raise TwinrecError(str(error).replace("--encoding", "--items-encoding")) from None
    rows = pl.concat(frames, how="diagonal_relaxed").filter(pl.col("") != "")
    rows = rows.unique("", keep="first", maintain_order=True)
    positions = items.find(rows[""])
    others = rows[""].filter(positions < 0)
    positions[positions < 0] = len(items) + np.arange(len(others))
    row_of = np.full(len(items) + len(others), len(rows))
    row_of[positions] = np.arange(len(rows))
    return pl.concat([rows, rows.clear(1)]).drop("")[row_of], row_of < len(rows), others


def title_column(catalog: pl.DataFrame) -> str | None:
    """The column to show beside an id: one named like a title, or else the first that names."""
    text = [name for name, dtype in catalog.schema.items() if dtype == pl.String]
    titles = [name for name in text if is_column_name(name, "title")]
    titles.sort(key=lambda name: plain(name) == "description")
    # Most items have a name of their own, unlike a colour or a category.
    naming = (
        name for name in text if 2 * catalog[name].drop_nulls().n_unique() > catalog[name].count()
    )
    return titles[0] if titles else next(naming, None)


def _with_ids(table: Table, log_column: str) -> pl.DataFrame:
    """The table under its own names, with the id as text in the column ""."""
    columns = table.sample.columns
    key = _id_column(table, log_column)
    if len(columns) < 2:
        raise TwinrecError("--items needs a column besides the id")
    rows = pl.concat([table.sample.clear(), *table.batches(columns)])
    ids, places = cleaned(rows[key], table.label(key))
    facts = {table.label(column): rows[column] for column in columns if column != key}
    facts.pop("item_id", None)
    return pl.DataFrame(facts).insert_column(0, ids.gather(places).rename(""))


def _id_column(table: Table, log_column: str) -> str:
    if table.header is None:
        return "1"
    named = (group[0] for group in named_columns(table, "item", table.sample.columns))
    likeliest = next(named, None)
    if likeliest and is_column_name(table.label(likeliest), "title"):
        likeliest = find_column(table, "id") or likeliest
    if column := find_column(table, log_column) or likeliest or find_column(table, "id"):
        return column
    raise TwinrecError(f"none of its {listing(table)} is the item; call it {log_column!r}")
