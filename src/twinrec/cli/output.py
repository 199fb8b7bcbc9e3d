"""Where results go: a table on a terminal, CSV in a pipe, or a file."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from twinrec.cli.terminal import results, say, show_table
from twinrec.errors import TwinrecError
from twinrec.recommender.export import write_csv, write_table
from twinrec.recommender.model import Recommender
from twinrec.recommender.storage import ModelFolder

_MOST_ROWS_SHOWN = 1000


def emit(frames: Iterable[pl.DataFrame], out: Path | None, model: Recommender | None) -> None:
    if out is not None:
        write_table(frames, out)
    elif not sys.stdout.isatty():
        write_csv(frames, sys.stdout.buffer)
    else:
        frames = iter(frames)
        first = next(frames)
        shown = first.head(_MOST_ROWS_SHOWN)
        shown = model.with_titles(shown) if model else shown
        show_table(shown.columns, shown.rows(), results)
        if len(first) > len(shown) or next(frames, None) is not None:
            say(f"These are the first {len(shown):,} rows; --out or a pipe takes them all.")


def refuse_inputs(out: Path | None, folder: Path, inputs: Iterable[str | Path]) -> None:
    if out is None:
        return
    if out.resolve().is_relative_to(ModelFolder(folder).store.resolve()):
        raise TwinrecError(f"{out} is among the model's own files; choose another --out")
    if out.is_file() and out.resolve() in (Path(each).resolve() for each in inputs):
        raise TwinrecError(f"{out} is the training log or an input; choose another --out")


def emit_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
