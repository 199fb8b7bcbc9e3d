"""From whatever a user points at to its tables."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import takewhile
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import polars as pl
from scipy import sparse

from twinrec.data.options import Reading
from twinrec.data.table import SAMPLE_ROWS, Table, find_named_header, find_start, frame_table
from twinrec.data.text import text_table
from twinrec.errors import TwinrecError

STANDARD_INPUT = Path("-")
_NOT_DATA = re.compile(r"[._~]|readme|licen[cs]e|thumbs\.db$|desktop\.ini$|.*\.md$", re.IGNORECASE)
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSIONS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, pl.exceptions.PolarsError)


def tables(source: Any, reading: Reading) -> list[AbstractContextManager[Table]]:
    """One unopened table for each file of a path, folder or glob, or for a frame or matrix."""
    if isinstance(source, str | os.PathLike):
        return [_open_file(path, reading) for path in files(source)]
    return [_open_frame(source)]


def files(source: str | os.PathLike[str]) -> list[Path]:
    path = Path(source).expanduser()
    if not os.fspath(source):
        raise TwinrecError("the log's path is empty")
    if path == STANDARD_INPUT or (path.exists() and not path.is_dir()):
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found = sorted({file for match in matches for file in _data_files(match)})
    if not found:
        raise TwinrecError(f"there is no file at {source}")
    if {"train", "test"} <= {file.name.split(".")[0].lower() for file in found}:
        raise TwinrecError(f"{source} holds both a train and a test file; name the one to read")
    return found


def _data_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    children = (child for child in path.iterdir() if not _NOT_DATA.match(child.name))
    return [file for child in children for file in _data_files(child)]


@contextmanager
def _naming(name: str, encoding: str | None = None) -> Iterator[None]:
    """Put the table's name on whatever goes wrong while it is open."""
    try:
        yield
    except UnicodeError:
        raise TwinrecError(
            f"cannot read {name}: it is not {encoding or 'UTF-8'} text; "
            "name its encoding with --encoding, such as cp1252 or utf-16"
        ) from None
    except (TwinrecError, *_READ_ERRORS) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        kind = type(error) if isinstance(error, TwinrecError) else TwinrecError
        raise kind(f"cannot read {name}: {cause}") from None


@contextmanager
def _open_file(path: Path, reading: Reading) -> Iterator[Table]:
    piped = path == STANDARD_INPUT
    name = "standard input" if piped else str(path)
    with _naming(name, reading.encoding), ExitStack() as stack:
        stream: Any = stack.enter_context(
            nullcontext(sys.stdin.buffer) if piped else path.open("rb")
        )
        on_disk = not piped and path.is_file()
        for magic, decompress in _COMPRESSIONS.items():
            if stream.peek(8).startswith(magic):
                stream, on_disk = stack.enter_context(decompress(stream)), False
        table = _file_table(name, path if on_disk else None, stream, reading)
        yield table.with_constants(_partition(path))


def _file_table(name: str, path: Path | None, stream: Any, reading: Reading) -> Table:
    magic = stream.peek(8)[:8]
    if magic.startswith((b"PAR1", b"ARROW1\0")):
        form, scan = ("Parquet", pl.scan_parquet) if b"PAR1" in magic else ("Arrow", pl.scan_ipc)
        rows = scan(path or stream.read(), glob=False)
        return frame_table(name, form, rows.collect_schema().names(), rows, typed=True)
    if magic.startswith(_WORKBOOK_MAGIC):
        return _workbook_table(name, stream.read(), reading)
    if reading.encoding:
        stream = io.BytesIO(stream.read().decode(reading.encoding).encode())
    return text_table(name, stream, reading)


def _partition(path: Path) -> dict[str, str]:
    """Spark and pandas keep a column such as `event=refund/` in the names of folders alone."""
    folders = takewhile(lambda folder: "=" in folder, reversed(path.parent.parts))
    cells = (unquote(folder).split("=", 1) for folder in folders)
    return {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in cells}


def _workbook_table(name: str, content: bytes, reading: Reading) -> Table:
    try:
        import fastexcel
    except ImportError:
        raise TwinrecError("Excel needs an extra; run: pip install fastexcel") from None
    try:
        book = fastexcel.read_excel(content)
        if reading.sheet not in (None, *book.sheet_names):
            raise TwinrecError(f"it has no sheet {reading.sheet!r}, only {book.sheet_names}")
        sheets = {
            title: book.load_sheet(title, header_row=None, dtypes="string").to_polars()
            for title in ([reading.sheet] if reading.sheet else book.sheet_names)
        }
    except fastexcel.FastExcelError:
        raise TwinrecError("it is not a whole Excel workbook; unpack a zip archive first") from None
    samples = {
        title: cells.head(SAMPLE_ROWS).fill_null("").rows()
        for title, cells in sheets.items()
        if len(cells)
    }
    logs = [title for title in samples if find_named_header(samples[title], reading) is not None]
    if len(titles := logs or list(samples)) != 1:
        raise TwinrecError(f"choose one of {titles} with --sheet" if titles else "it is empty")
    start, header = find_start(samples[titles[0]], reading)
    rows = sheets[titles[0]].lazy().slice(start)
    return frame_table(name, f"Excel sheet {titles[0]!r}", header, rows, typed=False)


@contextmanager
def _open_frame(source: Any) -> Iterator[Table]:
    name = "the matrix" if sparse.issparse(source) else "the frame"
    with _naming(name):
        header, rows = _as_polars(source)
        form = type(source).__name__
        yield frame_table(name, form, header, rows.lazy(), typed=True)


def _as_polars(source: Any) -> tuple[list[str] | None, pl.DataFrame | pl.LazyFrame]:
    if sparse.issparse(source):
        cells = sparse.coo_array(cast(Any, source), copy=True)
        if cells.ndim != 2:
            raise TwinrecError("it must have two dimensions, users and items")
        cells.eliminate_zeros()
        source = pl.DataFrame({"user": cells.row, "item": cells.col}).cast(pl.Int64)
        source = source.with_columns(weight=cells.data.astype(float)).drop_nans()
    elif type(source).__module__.partition(".")[0] == "pandas" and source.ndim == 2:
        if any(source.index.names) and not set(source.index.names) & set(source.columns):
            source = source.reset_index()
        names = [str(name) for name in source.columns]
        source = source.set_axis([str(number) for number in range(len(names))], axis=1)
        # A column of Python objects may mix numbers and text.
        mixed = {name: "string" for name, dtype in source.dtypes.items() if dtype == "object"}
        return None if "".join(names).isdigit() else names, pl.from_pandas(source.astype(mixed))
    elif not isinstance(source, pl.DataFrame | pl.LazyFrame):
        if not hasattr(source, "__arrow_c_stream__"):
            raise TwinrecError(
                "a log is a path, a Polars, pandas or Arrow frame, or a SciPy sparse matrix; "
                f"not {type(source).__name__}"
            )
        source = pl.DataFrame(source)
    return source.collect_schema().names(), source
