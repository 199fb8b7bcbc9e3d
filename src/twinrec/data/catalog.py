"""Titles and other facts about items, from a file of their own."""

from typing import Any

import polars as pl

from twinrec.data.codes import cleaned
from twinrec.data.columns import find_column, listing, named_columns
from twinrec.data.ids import Ids
from twinrec.data.names import is_column_name, plain
from twinrec.data.options import Reading
from twinrec.data.sources import tables
from twinrec.data.table import Table
from twinrec.errors import TwinrecError


def read_catalog(source: Any, items: Ids, log_column: str, encoding: str | None) -> pl.DataFrame:
    """Return the source's other columns, with a row for each of `items` in order.

    `log_column` is what the log calls its items. Of two rows for one item, the first counts.
    """
    reading = Reading.of(
        {"encoding": encoding, "layout": "rows", "item_col": log_column, "user_col": "id"}
    )
    frames = []
    try:
        for unopened in tables(source, reading):
            with unopened as table:
                frames.append(_with_positions(table, items, log_column))
    except TwinrecError as error:
        raise TwinrecError(str(error).replace("--encoding", "--items-encoding")) from None
    rows = pl.concat(frames, how="diagonal_relaxed").filter(pl.col("") >= 0)
    if rows.is_empty():
        raise TwinrecError(f"--items has none of the log's items, such as {items.values[0]!r}")
    positions = pl.int_range(len(items), eager=True).to_frame("")
    return positions.join(rows.unique("", keep="first"), "", "left", maintain_order="left").drop("")


def title_column(catalog: pl.DataFrame) -> str | None:
    """The column to show beside an id: one named like a title, or else the first of text."""
    text = [name for name, dtype in catalog.schema.items() if dtype == pl.String]
    titles = [name for name in text if is_column_name(name, "title")]
    titles.sort(key=lambda name: plain(name) == "description")
    return next(iter(titles + text), None)


def _with_positions(table: Table, items: Ids, log_column: str) -> pl.DataFrame:
    """The table under its own names, with the id replaced by its position, in the column ""."""
    columns = table.sample.columns
    key = _id_column(table, log_column)
    if len(columns) < 2:
        raise TwinrecError("--items needs a column besides the id")
    rows = pl.concat([table.sample.clear(), *table.batches(columns)])
    ids, places = cleaned(rows[key], table.label(key))
    positions = items.find(ids)[places]
    facts = {table.label(column): rows[column] for column in columns if column != key}
    facts.pop("item_id", None)
    return pl.DataFrame(facts).insert_column(0, pl.Series("", positions))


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
