"""A report as plain data. `writing` turns it into files."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Table:
    name: str  # Of its files.
    title: str
    header: list[str]
    rows: list[list[str]]
    bold: list[tuple[int, int]] = field(default_factory=list)  # (row, column)
    note: str = ""


@dataclass
class Series:
    label: str
    x: list[float]
    y: list[float]
    margins: list[float] | None = None


@dataclass
class Plot:
    name: str  # Of its file.
    title: str
    kind: Literal["lines", "points", "intervals"]
    x_label: str
    y_label: str
    series: list[Series]
    ticks: list[str] | None = None  # Names for x = 0, 1, 2, ...
    note: str = ""


@dataclass
class Sample:
    """One user's history beside their list."""

    user: str
    history: list[str]
    more: int  # Items of the history that are not shown.
    recommended: list[str]


@dataclass
class Section:
    title: str
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


@dataclass
class Page:
    title: str
    answer: str
    detail: str
    sections: list[Section]
    warnings: list[str] = field(default_factory=list)
    label: str = ""  # Stands beside every figure, such as a protocol that flatters.
