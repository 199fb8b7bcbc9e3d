"""Text files as tables: delimited rows, adjacency lists and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import polars as pl

from twinrec.data.options import Reading
from twinrec.data.table import (
    SAMPLE_ROWS,
    EmptyTable,
    Row,
    Table,
    filled_width,
    find_named_header,
    find_start,
    frame_table,
    numbered,
)
from twinrec.data.times import look_like_times
from twinrec.errors import TwinrecError

# In order of preference: the later ones also turn up inside fields.
_DELIMITERS = {"\t": "tab", "::": "::", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_UNIT_SEPARATOR = "\x1f"  # Stands in for a delimiter that is not one byte.
_HEAD = 1 << 17  # Bytes that the layout is judged on.
_CHUNK = 1 << 22  # Bytes parsed at a time, so that memory does not follow the file's size.
MAX_LINE = 1 << 26
_NOT_JSON_LINES = "it is not JSON Lines, with one whole object a line"


def text_table(name: str, stream: BinaryIO, reading: Reading) -> Table:
    """`stream` is UTF-8. Only its head is decoded here: Polars checks the rest as it parses."""
    head = _read_lines(stream, _HEAD).decode("utf-8-sig")
    if "\0" in head:
        raise TwinrecError("it is not UTF-8 text; if it is text, try --encoding utf-16")
    if not head.strip():
        raise EmptyTable("it is empty")
    if re.match(r'\s*\[\s*\{\s*"', head):
        raise TwinrecError("it is one JSON array; write it as JSON Lines, one object a line")
    if re.match(r'\s*\{\s*"', head):
        return _json_table(name, head, stream)

    delimiter = reading.delimiter or _find_delimiter(head, reading)
    form = f"{_DELIMITERS.get(delimiter, delimiter)}-separated text"
    dialect = _Dialect(delimiter, reading.quotes is not False)
    rows, ends = dialect.sample(head)
    start, header = find_start(rows, reading)
    body = head.split("\n", ends[start - 1])[-1] if start else head
    if start == len(rows):
        raise EmptyTable("it has a header and no rows")
    if reading.layout == "adjacency" or (
        reading.layout is None and header is None and _is_adjacency(rows[start:], delimiter)
    ):
        pairs = pl.concat(dialect.adjacency(chunk) for chunk in _chunks(body, stream))
        return frame_table(name, "adjacency list", None, pairs.lazy(), typed=False)

    width = len(header) if header else _usual_width(rows[start:])

    def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
        return (dialect.parse(chunk, width, columns) for chunk in _chunks(body, stream))

    sample = dialect.parse(body.encode(), width, numbered(width)).head(SAMPLE_ROWS)
    return Table(name, form, header, sample, batches)


def _read_lines(stream: BinaryIO, size: int) -> bytes:
    """About `size` bytes, ending at a line's end that is outside quotes."""
    parts = [stream.read(size), stream.readline(MAX_LINE)]
    if len(parts[1]) == MAX_LINE:
        raise TwinrecError(f"it has a line of over {MAX_LINE:,} bytes, the limit")
    quotes = sum(part.count(b'"') for part in parts if b'"' in part)
    # Bounded, since an odd count may also be a stray quote.
    while quotes % 2 and len(parts) < 10_000 and (line := stream.readline(MAX_LINE)):
        parts.append(line)
        quotes += line.count(b'"')
    chunk = b"".join(parts)
    return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk


def _chunks(first: str, stream: BinaryIO) -> Iterator[bytes]:
    yield first.encode()
    while chunk := _read_lines(stream, _CHUNK):
        yield chunk


class _Dialect:
    def __init__(self, delimiter: str, quotes: bool) -> None:
        self.delimiter = delimiter
        self.quotes = quotes
        self.separator = delimiter if len(delimiter.encode()) == 1 else _UNIT_SEPARATOR

    def sample(self, head: str) -> tuple[list[Row], list[int]]:
        """The first rows, and the line on which each ends."""
        # Cut short, because the csv module refuses a field of over 128 KB.
        reader = csv.reader(
            io.StringIO(self._tidy(head[:_HEAD].encode()).decode()),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
        )
        found = [(row, reader.line_num) for row in islice(reader, SAMPLE_ROWS)]
        if len(head) > _HEAD and 2 < len(found) < SAMPLE_ROWS:
            found.pop()
        return [row for row, _ in found], [line for _, line in found]

    def parse(self, chunk: bytes, width: int, columns: list[str]) -> pl.DataFrame:
        chunk = self._tidy(chunk)
        quoted = self.quotes and b'"' in chunk and self._has_quoted_field(chunk)
        *_, surplus = names = numbered(width + 1)
        # A first line of the full width: Polars takes the shape from it, and would otherwise
        # sniff the data's first bytes for compression.
        data = f"{self.separator.join(names)}\n".encode() + chunk
        try:
            rows = (
                pl.scan_csv(
                    data,
                    separator=self.separator,
                    quote_char='"' if quoted else None,
                    infer_schema=False,
                    truncate_ragged_lines=True,
                )
                .select(*columns, surplus)
                .collect()
            )
        except pl.exceptions.ComputeError:
            chunk.decode()  # Raises if the fault is the encoding.
            raise TwinrecError(
                'its double quotes do not pair up; if " is plain text here, pass --no-quotes'
            ) from None
        if rows[surplus].null_count() < len(rows):
            long = rows.filter(pl.col(surplus).str.strip_chars() != "")
            if len(long):
                raise TwinrecError(
                    f"the row with {long.row(0)[:-1]} has more than {width} fields; "
                    f"name every column, and put quotes around fields that hold {self.delimiter!r}"
                )
        return rows.drop(surplus)

    def adjacency(self, chunk: bytes) -> pl.DataFrame:
        fields = pl.Series(self._tidy(chunk).decode().split("\n")).str.split(self.separator)
        lines = pl.DataFrame({"user": fields.list.first(), "item": fields.list.slice(1)})
        return lines.explode("item").filter(pl.col("item") != "")

    def _tidy(self, text: bytes) -> bytes:
        """Drop the padding that Polars would misread, and make the delimiter one byte."""
        delimiter = self.delimiter.encode()
        if delimiter == b" " and (b"  " in text or b"\n " in text or text.startswith(b" ")):
            return re.sub(rb'(?m)("[^"\n]*")|^ +| +(?= )', rb"\1", text)
        if self.quotes and b'"' in text and re.search(re.escape(delimiter) + b' +"', text):
            padded = rb'(?m)((?:^|(?<=%b))"(?:[^"]|"")*")|(?<=%b) +(?=")'
            text = re.sub(padded % (re.escape(delimiter), re.escape(delimiter)), rb"\1", text)
        return text if len(delimiter) == 1 else text.replace(delimiter, self.separator.encode())

    def _has_quoted_field(self, text: bytes) -> bool:
        """If no field starts with a quote, then one such as in 12" pizza is plain text."""
        return text.startswith(b'"') or f'{self.separator}"'.encode() in text or b'\n"' in text


def _find_delimiter(head: str, reading: Reading) -> str:
    def merit(delimiter: str) -> tuple[bool, bool, float]:
        rows = [row for row in _Dialect(delimiter, True).sample(head)[0] if filled_width(row)]
        header = None if delimiter == " " else find_named_header(rows, reading)
        rows = rows[header:]  # Titles above a header have no say.
        split = sum(len(row) > 1 for row in rows) / max(len(rows), 1)
        named = split > 0.5 and header is not None
        return named, split > 0.75, min(split, 0.75)

    return max((each for each in _DELIMITERS if each in head), key=merit, default=",")


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if filled_width(row))
    return max(widths, key=widths.__getitem__, default=1)


def _is_adjacency(rows: list[Row], delimiter: str) -> bool:
    """Tell `user item item ...` from `user item rating time`, or refuse to guess."""
    rows = [row[: filled_width(row)] for row in rows if filled_width(row) > 1]
    widths = {len(row) for row in rows}
    one_line_a_user = len({row[0] for row in rows}) == len(rows)
    if delimiter != " ":
        return one_line_a_user and len(widths) > 2
    if widths <= {2} or (len(widths) == 1 and not one_line_a_user):
        return False
    if one_line_a_user and len(widths) > 1:
        return True
    if one_line_a_user:
        thirds = {row[2] for row in rows}
        lasts = pl.Series([row[-1] for row in rows])
        if len(thirds) <= len(rows) // 10 or thirds <= {"1", "1.0"} or look_like_times(lasts):
            return False
        if max(widths) > 4:
            return True
    raise TwinrecError(
        "a line could be one event or a user with all their items; "
        "pass --layout rows or --layout adjacency"
    )


def _json_table(name: str, head: str, stream: BinaryIO) -> Table:
    lines = [line for line in head.split("\n") if line.strip()]
    try:
        records = [json.loads(line).items() for line in lines]
    except (json.JSONDecodeError, AttributeError):
        raise TwinrecError(_NOT_JSON_LINES) from None
    keys = list({key: None for record in records for key, _ in record})
    nested = {key for record in records for key, value in record if isinstance(value, dict | list)}
    key_of = dict(zip(numbered(len(keys)), keys, strict=True))

    def parse(chunk: bytes, columns: list[str]) -> pl.DataFrame:
        # All as text, so that an id keeps its digits and may be a number in one line only.
        try:
            rows = pl.read_ndjson(chunk, schema={key_of[c]: pl.String for c in columns})
        except pl.exceptions.ComputeError:
            chunk.decode()  # Raises if the fault is the encoding.
            raise TwinrecError(_NOT_JSON_LINES) from None
        # A nested value is marked by its type, so that it is never taken for an id.
        rows = rows.with_columns(pl.col(key).cast(pl.Binary) for key in nested & set(rows.columns))
        return rows.rename({key_of[column]: column for column in columns})

    def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
        return (parse(chunk, columns) for chunk in _chunks(head, stream) if not chunk.isspace())

    return Table(
        name, "JSON Lines", keys, parse(head.encode(), list(key_of)).head(SAMPLE_ROWS), batches
    )
