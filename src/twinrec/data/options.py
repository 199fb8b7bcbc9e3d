"""The options that say how a log is read. A model remembers them."""

import io
import math
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from twinrec.errors import TwinrecError, plain_validation_errors

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


class Reading(BaseModel):
    """Each is a keyword in Python and an option on the command line."""

    # Built on first use, which `twinrec --help` never comes to.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    user_col: str | None = Field(
        default=None, description="The user column: a name or a position from 1."
    )
    item_col: str | None = Field(default=None, description="The item column.")
    time_col: str | None = Field(
        default=None, description="The time column, or none to use no times."
    )
    event_col: str | None = Field(default=None, description="The column of event types, or none.")
    rating_col: str | None = Field(default=None, description="The column that --min-rating reads.")
    weight_col: str | None = Field(
        default=None, description="Weigh pairs by this column, summed over repeats and damped."
    )
    min_rating: float | None = Field(default=None, description="Drop rows rated below this.")
    event_weights: str | None = Field(
        default=None,
        description="Weigh events, as in view=1,purchase=5. Others weigh 1; 0 skips one.",
    )
    half_life: str | None = Field(
        default=None, description="Halve a pair's weight at this age, as in 12h, 30d, 8w or 1y."
    )
    min_user: int | None = Field(
        default=None, ge=1, description="Keep users with this many items or more."
    )
    min_item: int | None = Field(
        default=None, ge=1, description="Keep items with this many users or more."
    )
    time_format: str | None = Field(
        default=None,
        description="day-first, month-first, year-first, or a format such as %d/%m/%Y.",
    )
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description="The decimal mark of weights and ratings."
    )
    encoding: str | None = Field(
        default=None, description="The encoding of text that is not UTF-8."
    )
    delimiter: str | None = Field(default=None, min_length=1, description="What separates fields.")
    header: bool | None = Field(
        default=None, description="Whether the first row names the columns."
    )
    quotes: bool | None = Field(
        default=None, description="Whether a double quote encloses a field."
    )
    layout: Literal["rows", "adjacency"] | None = Field(
        default=None,
        description="A line is one event (rows), or a user and all their items (adjacency).",
    )
    sheet: str | None = Field(default=None, description="The sheet of an Excel workbook.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        with plain_validation_errors():
            return cls(**options)

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Remove the keywords that are for reading from `options`, and return them."""
        return {name: options.pop(name) for name in cls.model_fields if name in options}

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    @property
    def weight_of_event(self) -> dict[str, float]:
        return _parse_event_weights(self.event_weights) if self.event_weights else {}

    @property
    def half_life_seconds(self) -> float | None:
        return _parse_half_life(self.half_life) if self.half_life else None

    @field_validator(
        *(f"{role}_col" for role in ("user", "item", "time", "event", "rating", "weight")),
        mode="before",
    )
    @classmethod
    def _position_as_text(cls, column: Any) -> Any:
        return str(column) if isinstance(column, int) else column

    @field_validator("event_weights", mode="before")
    @classmethod
    def _check_event_weights(cls, weights: Any) -> Any:
        if isinstance(weights, Mapping):
            weights = ",".join(f"{event}={weight}" for event, weight in weights.items())
        if isinstance(weights, str):
            _parse_event_weights(weights)
        return weights

    @field_validator("half_life", mode="before")
    @classmethod
    def _check_half_life(cls, duration: Any) -> Any:
        if isinstance(duration, timedelta):
            duration = f"{duration.total_seconds()}s"
        if duration is not None:
            _parse_half_life(str(duration))
        return duration

    @field_validator("delimiter")
    @classmethod
    def _spell_delimiter(cls, delimiter: str | None) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise TwinrecError(f"--encoding {encoding} is unknown; try cp1252 or utf-16") from None
        return encoding


def _parse_event_weights(text: str) -> dict[str, float]:
    try:
        pairs = (entry.rsplit("=", 1) for entry in text.split(","))
        weights = {event.strip().lower(): float(weight) for event, weight in pairs}
        if all(0 <= weight < math.inf for weight in weights.values()):
            return weights
    except ValueError:
        pass
    raise TwinrecError(
        f"--event-weights takes weights of 0 or more, as in view=1,purchase=5; not {text!r}"
    )


def parse_duration(value: str | float, option: str, units: str = "smh") -> float:
    """Seconds, from a time such as 10m. A number that is not text is seconds already."""
    text = value if isinstance(value, str) else f"{value:f}s"
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?([{units}])", text.strip().lower())
    if not match or not float(match[1]):
        examples = "30s, 10m or 2h" if "m" in units else "12h, 30d, 8w or 1y"
        raise TwinrecError(f"{option} takes a time such as {examples}; not {value!r}")
    return float(match[1]) * _SECONDS[match[2]]


def _parse_half_life(text: str) -> float:
    return parse_duration(text, "--half-life", "shdwy")  # Here, m could be taken for months.
