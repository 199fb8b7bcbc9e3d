"""The rows of a log as arrays, and which of them count."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twinrec.data.codes import WHOLE, Coded, Shard, clean_ids, merge_ids
from twinrec.data.columns import assign_roles
from twinrec.data.ids import Ids
from twinrec.data.interactions import Report
from twinrec.data.names import undoes
from twinrec.data.numbers import are_negative, parse_numbers
from twinrec.data.options import Reading
from twinrec.data.table import EmptyTable, Table
from twinrec.data.times import TimeReader
from twinrec.errors import TwinrecError

MAX_ROWS = 1_000_000_000  # Twice as many edges still fit a 32-bit offset.
_PLACEHOLDER = r"(?i)^(null|none|nan|n/a|\\N|undefined|anonymous|guest|(grand )?total)$"


class Events:
    """Every row of some tables. `keep` marks those that count, and the report says why not."""

    def __init__(
        self,
        tables: list[AbstractContextManager[Table]],
        reading: Reading,
        remembered: set[str],
        shard: Shard = WHOLE,
    ) -> None:
        self._shard = shard
        self.reading = reading
        self.report = Report()
        self.times = TimeReader(reading.time_format)
        # A position in a header is remembered by its name, which a later log may have elsewhere.
        self.named_options: dict[str, str] = {}
        self._files: list[_File] = []
        for unopened in tables:
            try:
                with unopened as table:
                    self._add(table, remembered)
            except EmptyTable:
                if unopened is tables[-1] and not self._files:
                    raise
        self.keep = np.ones(self.report.rows, bool)
        self.user_ids, self.users = self._ids("user")
        self.item_ids, self.items = self._ids("item")
        self._skip("empty", (self.users < 0) & (self.items < 0))
        self._skip("no user", self.users < 0)
        self._skip("no item", self.items < 0)
        self.amounts: NDArray[np.float64] | None = None  # What each row adds to its pair's weight.
        self._apply_quantities()
        self._apply_ratings()
        self._apply_event_types(strict="event_weights" not in remembered)

    def id_type(self, role: str) -> pl.DataType | None:
        """The type that the user's own columns had, if they agree on one."""
        dtypes = {file.columns[role].dtype if file.typed else None for file in self._files}
        dtype = dtypes.pop() if len(dtypes) == 1 else None
        return None if dtype and dtype.is_float() else dtype

    def _add(self, table: Table, remembered: set[str]) -> None:
        if self._files and self.report.has_header != (table.header is not None):
            raise TwinrecError("only some of the files have a header")
        self.report.has_header = table.header is not None
        if not self._files:
            self.report.source, self.report.form = table.name, table.form
        roles = assign_roles(table, self.reading, remembered)
        file = _File(table, roles, self.times, MAX_ROWS - self.report.rows, self._shard)
        self._files.append(file)
        if "time" not in roles:
            self.times.skip(file.rows)
        self.report.rows += file.rows
        if file.repeated_headers:
            self.report.notes.append(
                f"{file.repeated_headers:,} repeats of the header are left out"
            )
        for role, column in roles.items():
            self.report.columns.setdefault(role, table.label(column))
            asked = getattr(self.reading, f"{role}_col", None)
            if asked and table.header and table.header.count(table.label(column)) == 1:
                self.named_options[f"{role}_col"] = table.label(column)

    def _skip(self, reason: str, rows: NDArray[np.bool_]) -> None:
        if count := int(np.count_nonzero(rows := rows & self.keep)):
            self.report.skipped[reason] = self.report.skipped.get(reason, 0) + count
            self.keep &= ~rows

    def _per_row(self, role: str, by_code: list[NDArray[Any]], absent: Any) -> NDArray[Any]:
        """Spread values over the rows, given an array by code for each file that has the role."""
        out = np.empty(self.report.rows, by_code[0].dtype)
        parts = np.split(out, np.cumsum([file.rows for file in self._files])[:-1])
        arrays = iter(by_code)
        for file, part in zip(self._files, parts, strict=True):
            if role in file.columns:
                file.columns[role].take(next(arrays), part)
            else:
                part[:] = absent
        return out

    def _columns(self, role: str) -> list[Coded]:
        return [file.columns[role] for file in self._files if role in file.columns]

    def _read(
        self, role: str, meaning: Callable[[pl.Series], NDArray[Any]], absent: Any
    ) -> NDArray[Any] | None:
        """Interpret the distinct values of all files at once, and spread them over the rows."""
        if not (columns := self._columns(role)):
            return None
        texts = [column.values.str.strip_chars() for column in columns]
        meanings = meaning(pl.concat(texts))
        by_code = np.split(meanings, np.cumsum([len(text) for text in texts])[:-1])
        return self._per_row(role, by_code, absent)

    def _ids(self, role: str) -> tuple[Ids, NDArray[np.int32]]:
        ids, positions = merge_ids([file.ids[role] for file in self._files])
        if len(odd := ids.values.filter(ids.values.str.contains(_PLACEHOLDER))):
            listed = ", ".join(map(repr, odd.head(5)))
            self.report.notes.append(f"the {role} ids include {listed}, kept as written")
        return ids, self._per_row(role, positions, -1)

    def _numbers(self, role: str) -> NDArray[np.float64] | None:
        typed = all(column.dtype.is_numeric() for column in self._columns(role))
        decimal = "point" if typed or self.report.form == "JSON Lines" else self.reading.decimal
        label = self.report.columns.get(role, "")
        return self._read(role, lambda text: parse_numbers(text, decimal, label), np.nan)

    def _apply_quantities(self) -> None:
        if (negative := self._read("quantity", are_negative, False)) is not None:
            self._skip("negative quantity", negative)
        if (weights := self._numbers("weight")) is not None:
            self._skip("negative quantity", weights < 0)
            self._skip("zero weight", weights == 0)
            missing = int(np.count_nonzero(np.isnan(weights) & self.keep))
            self.report.tallies["{} rows have no weight, and weigh 1"] += missing
            self.amounts = np.nan_to_num(weights, nan=1)

    def _apply_ratings(self) -> None:
        if self.reading.min_rating is None:
            return
        if (ratings := self._numbers("rating")) is None:
            self.report.notes.append("it has no rating column, so --min-rating was not applied")
            return
        self._skip("no rating", np.isnan(ratings))
        self._skip(f"rating below {self.reading.min_rating:g}", ratings < self.reading.min_rating)

    def _apply_event_types(self, strict: bool) -> None:
        types: dict[str, int] = {"": 0}

        def number(text: pl.Series) -> NDArray[np.int32]:
            return np.array([types.setdefault(each, len(types)) for each in text], np.int32)

        if (codes := self._read("event", number, 0)) is None:
            return
        asked = self.reading.weight_of_event
        weights = np.array([asked.get(each.lower(), float(not undoes(each))) for each in types])
        totals = np.bincount(codes[self.keep], minlength=len(types)).tolist()
        counted: Counter[str] = Counter()
        skipped: Counter[str] = Counter()
        for name, weight, total in zip(types, weights, totals, strict=True):
            (counted if weight else skipped)[name.lower() or "(blank)"] += total
        self.keep &= (weights > 0)[codes]
        self.report.events = dict((+counted).most_common(50))
        self.report.skipped |= {f"event {name}": total for name, total in (+skipped).items()}
        if strict and (absent := asked.keys() - {each.lower() for each in types}):
            raise TwinrecError(
                f"--event-weights names {', '.join(sorted(absent))}, but the log's events are "
                + ", ".join([*self.report.events, *+skipped][:20])
            )
        if any(asked.values()):
            self.amounts = weights[codes] * (1 if self.amounts is None else self.amounts)


class _File:
    """One table's columns, read in a single pass."""

    def __init__(
        self, table: Table, roles: dict[str, str], times: TimeReader, room: int, shard: Shard
    ) -> None:
        self.typed = table.typed
        self.rows = self.repeated_headers = 0
        self.columns = {role: Coded(table.label(c)) for role, c in roles.items() if role != "time"}
        readers = {role: column.add for role, column in self.columns.items()} | {"time": times.add}
        # Columns are read side by side, while the next batch is parsed.
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            pending: list[Any] = []
            for batch in table.batches(list(dict.fromkeys(roles.values()))):
                if table.header and not table.typed:
                    batch = self._without_headers(batch, table, roles)
                # Every shard sees every value, so that all read a column in the same way.
                keep = None if shard == WHOLE else shard.holds(batch[roles["user"]])
                self.rows += len(batch) if keep is None else int(keep.sum())
                if self.rows > room:
                    raise TwinrecError(f"the log has over {MAX_ROWS:,} rows, the limit")
                cells = {role: batch[column] for role, column in roles.items()}
                for job in pending:
                    job.result()
                pending = [pool.submit(readers[role], cells[role], keep) for role in roles]
            for job in pending:
                job.result()
        for column in self.columns.values():
            column.finish()
        self.ids = {role: clean_ids(self.columns[role]) for role in ("user", "item")}

    def _without_headers(
        self, batch: pl.DataFrame, table: Table, roles: dict[str, str]
    ) -> pl.DataFrame:
        """Files that were joined end to end repeat their header."""
        user, item = roles["user"], roles["item"]
        if batch[item].dtype != pl.String:
            return batch
        is_header = batch[item] == table.label(item)
        if not is_header.any():
            return batch
        is_header &= batch[user].str.strip_prefix("\ufeff") == table.label(user)
        self.repeated_headers += int(is_header.sum())
        return batch.filter(~is_header.fill_null(False))
