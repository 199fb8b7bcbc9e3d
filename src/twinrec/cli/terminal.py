"""Printing for people. Users' text is never read as markup or as an escape code."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)


def inert(value: Any) -> str:
    """Show control characters as escapes."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], str(value))


def say(line: str = "", console: Console = messages) -> None:
    console.print(inert(line), soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]], console: Console) -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(header))
    for position, name in enumerate(header):
        numeric = rows and isinstance(rows[0][position], int | float)
        table.add_column(inert(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console.print(table)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else inert(value)
