"""How a study shows its runs: each function makes the tables and plots of one kind of exhibit."""

from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import polars as pl

from twinrec.experiments import sections
from twinrec.experiments.page import Plot, Series, Table
from twinrec.experiments.runner import Results
from twinrec.experiments.sections import number, titled

_AT_20 = ("recall@20", "ndcg@20")


class Shown(NamedTuple):
    """A study's finished runs."""

    name: str
    results: Results
    data: str | None  # A public data set's name, under its published split.

    @property
    def labels(self) -> list[str]:
        return list(self.results.runs)

    def published(self) -> dict[str, dict[str, float | None]]:
        rows = pl.read_csv(files(__package__).joinpath("published.csv").read_bytes())
        rows = rows.filter(study=self.name, data=self.data or "")
        return {row["model"]: row for row in rows.iter_rows(named=True)}


Exhibit = Callable[[Shown], Sequence[Table | Plot]]


def beside_published(*metrics: str) -> Exhibit:
    def show(study: Shown) -> list[Table]:
        published = study.published()
        sides = ["", " published"] if published else [""]
        rows = [[label] for label in study.labels]
        bold = []
        for metric in metrics or _AT_20:
            ours = [study.results.mean(label, metric) or 0 for label in study.labels]
            bold.append((int(np.argmax(ours)), len(rows[0])))
            for row, value in zip(rows, ours, strict=True):
                row += [number(value), number(published.get(row[0], {}).get(metric))][: len(sides)]
        for row in rows:
            row += [
                number(study.results.mean(row[0], key), ",.0f") for key in ("epochs", "seconds")
            ]
        header = [titled(metric) + side for metric in metrics or _AT_20 for side in sides]
        note = "TwinCL's published figures are of the best epoch on the test file."
        return [
            Table(
                f"{study.name}-accuracy",
                "Accuracy",
                ["Model", *header, "Epochs", "Seconds"],
                rows,
                bold,
                note if published and study.name.startswith("twincl") else "",
            )
        ]

    return show


def epoch_times(study: Shown) -> list[Table]:
    published = study.published()
    rows = [
        [
            label,
            number(study.results.mean(label, "epoch_seconds"), ".3g"),
            number(published.get(label, {}).get("epoch_seconds"), ".1f"),
        ][: 2 + bool(published)]
        for label in study.labels
    ]
    header = ["Model", "Seconds here", "Published, on an Nvidia A5000"][: 2 + bool(published)]
    return [Table(f"{study.name}-times", "Seconds for an epoch", header, rows)]


def learning_curves(study: Shown) -> list[Plot]:
    curves = {label: runs[0].facts["curve"] for label, runs in study.results.runs.items()}
    plots = sections.curves_plot(study.name, "Learning curves", "Test Recall@20", curves)
    for plot in plots:
        plot.note = "The first seed. " + (
            ""
            if study.results.bench.picks_on_test
            else "At most 2,000 users; no epoch is picked by it."
        )
    return plots


def alignment_against_uniformity(study: Shown) -> list[Table | Plot]:
    keys = "uniformity", "alignment", "ndcg@20"
    points = {
        label: [study.results.mean(label, key) or 0 for key in keys] for label in study.labels
    }
    series = [Series(f"{label} ({ndcg:.4f})", [x], [y]) for label, (x, y, ndcg) in points.items()]
    title, note = "Alignment against uniformity", "Lower is better on both. NDCG@20 is in brackets."
    rows = [[label, *map(number, values)] for label, values in points.items()]
    return [
        Table(f"{study.name}-geometry", title, ["Model", *map(titled, keys)], rows),
        Plot(study.name, title, "points", "Uniformity loss", "Alignment loss", series, note=note),
    ]


def popularity_groups(study: Shown) -> list[Table | Plot]:
    groups = {label: sections.mean_groups(study.results, label) for label in study.labels}
    plots = [sections.popularity_plot(f"{study.name}-{m}", groups, m) for m in ("recall", "ndcg")]
    rows = [[series.label, *map(number, series.y)] for series in plots[0].series]
    header = ["Model", *(plots[0].ticks or [])]
    return [Table(f"{study.name}-groups", "Recall@20 in each group", header, rows), *plots]


def twins(study: Shown) -> list[Plot]:
    points = {label: runs[0].facts["twins"] for label, runs in study.results.runs.items()}
    plots = []
    for column, name, axis in (1, "cosine", "Mean cosine"), (2, "distance", "Mean distance"):
        curves = {label: [(row[0], row[column]) for row in rows] for label, rows in points.items()}
        title = f"The {name} between a node's row and its twin's"
        plots += sections.curves_plot(f"{study.name}-{name}", title, axis, curves)
    return plots


def sweep(axis: str) -> Exhibit:
    """For labels of the form NAME=VALUE."""

    def show(study: Shown) -> list[Plot]:
        ticks = [label.partition("=")[2] for label in study.labels]
        plots = []
        for metric in _AT_20:
            means = [study.results.mean(label, metric) or 0 for label in study.labels]
            series = [Series(titled(metric), list(range(len(ticks))), means)]
            name, title = f"{study.name}-{metric.partition('@')[0]}", f"{titled(metric)} by {axis}"
            plots.append(Plot(name, title, "lines", axis, titled(metric), series, ticks))
        return plots

    return show


def ablations(panels: Mapping[str, Sequence[str]]) -> Exhibit:
    def show(study: Shown) -> list[Plot]:
        standing = {each.label: each for each in sections.ranked(study.results, _AT_20[0])}
        plots = []
        for letter, (title, labels) in zip("abcdef", panels.items(), strict=False):
            if order := [standing[label] for label in labels if label in standing]:
                plots.append(sections.standings_plot(study.name + letter, order, _AT_20[0]))
                plots[-1].title = title
        return plots

    return show
