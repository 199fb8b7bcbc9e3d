"""Writing results to a file, in the format that its extension names."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from twinrec.errors import TwinrecError
from twinrec.files import PARTIAL, explaining_failure, replacing

_EXCEL_ROWS = 1_048_575


def write_table(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write frames one after another as CSV, Parquet, JSON Lines or Excel, whole or not at all."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in _WRITERS:
        raise TwinrecError(f"{path} must end in one of {', '.join(_WRITERS)}")
    with replacing(path) as stream:
        _WRITERS[path.suffix.lower()](frames, stream)


def write_new_tables(tables: Mapping[Path, pl.DataFrame]) -> None:
    """Write all the files or none, and replace nothing: one of them could be the input."""
    for path in tables:
        if path.exists():
            raise TwinrecError(f"{path} exists; choose another folder, or remove it first")
    try:
        for path, frame in tables.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_table([frame], path)
    except BaseException:
        for path in tables:
            path.unlink(missing_ok=True)
        raise


def write_vectors(
    sides: Iterable[pl.DataFrame], folder: str | os.PathLike[str], format: str
) -> list[Path]:
    """Write frames of an id and a vector. The names are ones that a log is unlikely to have."""
    if format not in ("parquet", "npy"):
        raise TwinrecError(f"the format is parquet or npy, not {format!r}")
    folder, paths = Path(folder).expanduser(), []
    with explaining_failure(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for frame in sides:
        ids = frame.to_series()
        paths.append(folder / f"{ids.name.removesuffix('_id')}_vectors.{format}")
        if format == "parquet":
            write_table([frame], paths[-1])
            continue
        paths.append(folder / f"{ids.name}s.npy")
        plain = ids.to_numpy() if ids.dtype.is_integer() else np.array(ids.cast(str).to_list(), str)
        for path, array in zip(paths[-2:], (frame["vector"].to_numpy(), plain), strict=True):
            with replacing(path) as stream:
                np.save(stream, array, allow_pickle=False)
    return paths


def write_csv(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    """Ids are written exactly, since programs read them."""
    for number, frame in enumerate(frames):
        stream.write(frame.write_csv(include_header=number == 0).encode())


def _write_json_lines(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    for frame in frames:
        stream.write(frame.write_ndjson().encode())


def _write_parquet(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    """Polars cannot append to a file, but it can stream several files into one."""
    with tempfile.TemporaryDirectory(PARTIAL, ".", Path(stream.name).parent) as folder:
        try:
            pieces: list[Path] = []
            for frame in frames:
                pieces.append(Path(folder, str(len(pieces))))
                frame.write_parquet(pieces[-1], compression="lz4")
            pl.scan_parquet(pieces, glob=False, low_memory=True).sink_parquet(stream)
        except pl.exceptions.ComputeError as error:  # How Polars reports a full disk.
            raise OSError(error) from None


def _write_excel(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    try:
        import xlsxwriter
    except ImportError:
        raise TwinrecError("Excel needs an extra; run: pip install xlsxwriter") from None
    with xlsxwriter.Workbook(stream, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        # write_string, so that no text becomes a formula or a link.
        sheet.add_write_handler(str, lambda page, *cell: page.write_string(*cell))
        written = 0
        for frame in frames:
            if written + len(frame) > _EXCEL_ROWS:
                raise TwinrecError(f"a sheet holds {_EXCEL_ROWS:,} rows; write .csv or .parquet")
            if not written:
                sheet.write_row(0, 0, frame.columns)
            # Ids as text too: Excel keeps only 15 digits of a number.
            text = pl.exclude("rank", "score", "weight", "contribution").cast(pl.String)
            for row in frame.with_columns(text).iter_rows():
                written += 1
                sheet.write_row(written, 0, row)


_WRITERS: dict[str, Callable[[Iterable[pl.DataFrame], BinaryIO], None]] = {
    ".csv": write_csv,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".xlsx": _write_excel,
}
