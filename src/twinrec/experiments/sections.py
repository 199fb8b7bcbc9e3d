"""The words, tables and plots that every report is put together from."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from twinrec.errors import TwinrecError
from twinrec.experiments.page import Plot, Series, Table
from twinrec.experiments.runner import Results
from twinrec.experiments.statistics import LEVEL, Standing, standings
from twinrec.ranking.metrics import CUTOFFS
from twinrec.recommender.marking import GROUP_CUTOFF

DEFAULT_METRIC = "recall@20"
_NAMES = {"recall": "Recall", "ndcg": "NDCG", "precision": "Precision", "map": "MAP", "mrr": "MRR"}
_NAMES |= {"hit_rate": "Hit rate"}

Groups = Mapping[str, list[dict[str, Any]]]  # What `Marked.groups` returns.


def require_metric(metric: str) -> None:
    if metric not in [f"{name}@{k}" for name in _NAMES for k in CUTOFFS]:
        raise TwinrecError(
            f"the metric is one of {', '.join(_NAMES)} at {', '.join(map(str, CUTOFFS))}, "
            f"such as {DEFAULT_METRIC}; not {metric!r}"
        )


def titled(metric: str) -> str:
    name, at, cutoff = metric.partition("@")
    return _NAMES.get(name, name.capitalize()) + at + cutoff


def number(value: float | None, form: str = ".4f") -> str:
    return "" if value is None or math.isnan(value) else format(value, form)


def ranked(results: Results, metric: str) -> list[Standing]:
    return standings(
        {
            label: np.stack([run.users[metric].to_numpy() for run in runs])
            for label, runs in results.runs.items()
        }
    )


def verdict(order: Sequence[Standing], metric: str) -> tuple[str, str]:
    """Which model is best, by how much, and whether that is more than noise."""
    best, *others = order
    score = f"{titled(metric)} is {_with_margin(best.mean, best.margin)}"
    if not others:
        return f"{best.label} is the only model", f"Its {score}."
    second = others[0]
    level = [each.label for each in others if not is_clear(each)]
    lead = f"{second.gap / second.mean:.1%}" if second.mean else f"{second.gap:.4f}"
    detail = f"{best.label}'s {score}, against {second.mean:.4f} for {second.label}"
    if math.isnan(second.gap_margin):
        detail += ", on one user."
    else:
        detail += f": a gap of {_with_margin(second.gap, second.gap_margin)}"
        detail += f" ({_p(second.p, 'p ', '= ')} in a paired test over users)."
    if not second.gap:
        return f"{best.label} and {second.label} are level", detail
    if not is_clear(second):
        answer = f"{best.label} is {lead} ahead of {second.label}, which may be noise"
    elif level:
        answer = f"{best.label} is {lead} ahead of {second.label}, but {level[0]} may be as good"
    else:
        answer = f"{best.label} is best: {lead} ahead of {second.label}, which is more than noise"
    if not is_clear(second) and second.p is not None and second.p < LEVEL:
        detail += " The gap is within the spread between seeds."
    if level and level != [second.label]:
        detail += f" It cannot be told apart from {', '.join(level)}."
    return answer, detail


def is_clear(standing: Standing) -> bool:
    """The test sees users alone, so the gap must also stand out from the seeds' spread."""
    return standing.p is not None and standing.p < LEVEL and standing.gap > standing.gap_margin


def standings_table(name: str, order: Sequence[Standing], metric: str) -> Table:
    rows = [
        [each.label, _with_margin(each.mean, each.margin)]
        + (
            ["", "", ""]
            if each.p is None
            else [number(each.gap), _p(each.p), "yes" if is_clear(each) else "no"]
        )
        for each in order
    ]
    return Table(
        name,
        f"{titled(metric)}, against the best model",
        ["Model", titled(metric), "Gap", "p", "Clear"],
        rows,
        [(0, 1)],
        "± is a 95% interval over users and seeds. p is from a paired t-test over users, "
        "with Holm's correction for the number of comparisons. A clear gap is more than noise.",
    )


def standings_plot(name: str, order: Sequence[Standing], metric: str) -> Plot:
    series = [Series(each.label, [each.mean], [], [_finite(each.margin)]) for each in order]
    return Plot(name, "Means with 95% intervals", "intervals", titled(metric), "Model", series)


def metrics_table(
    name: str, title: str, results: Results, labels: Sequence[str], metrics: Sequence[str]
) -> Table:
    """Each metric with its interval, and the best of each column in bold."""
    columns = [{each.label: each for each in ranked(results, metric)} for metric in metrics]
    rows = [
        [label, *(_with_margin(column[label].mean, column[label].margin) for column in columns)]
        for label in labels
    ]
    bold = [(labels.index(next(iter(column))), at) for at, column in enumerate(columns, 1)]
    return Table(name, title, ["Model", *map(titled, metrics)], rows, bold)


def mean_groups(results: Results, label: str) -> Groups:
    """Every seed has the same groups, so their figures can be averaged."""
    runs = [run.facts["groups"] for run in results.runs[label]]
    return {
        kind: [
            group
            | {key: np.mean([run[kind][at][key] for run in runs]) for key in ("recall", "ndcg")}
            for at, group in enumerate(groups)
        ]
        for kind, groups in runs[0].items()
    }


def activity_plot(name: str, models: Mapping[str, Groups]) -> Plot:
    def tick(group: dict[str, Any]) -> str:
        return "–".join(dict.fromkeys(f"{group[end]:,}" for end in ("from", "to")))  # noqa: RUF001

    title, axis = "Accuracy by a user's activity", "The user's items in training"
    return _groups_plot(name, title, axis, models, "activity", "recall", tick)


def popularity_plot(name: str, models: Mapping[str, Groups], metric: str = "recall") -> Plot:
    title, axis = "Accuracy by an item's popularity", "Items, from least to most popular"
    plot = _groups_plot(name, title, axis, models, "popularity", metric, lambda g: str(g["group"]))
    plot.note = "Each of the ten groups has a tenth of the training pairs."
    return plot


def curves_plot(
    name: str, title: str, y_label: str, curves: Mapping[str, Sequence[Sequence[float]]]
) -> list[Plot]:
    """No plot if no model has a curve of (epoch, value) points."""
    series = [
        Series(label, [point[0] for point in curve], [point[1] for point in curve])
        for label, curve in curves.items()
        if curve
    ]
    return [Plot(name, title, "lines", "Epoch", y_label, series)] if series else []


def failures(results: Results) -> list[str]:
    return [f"{name} failed: {cause}" for name, cause in results.failed.items()]


def _groups_plot(
    name: str,
    title: str,
    axis: str,
    models: Mapping[str, Groups],
    kind: str,
    metric: str,
    tick: Callable[[dict[str, Any]], str],
) -> Plot:
    ticks = [tick(group) for group in next(iter(models.values()))[kind]]
    series = [
        Series(label, list(range(len(ticks))), [float(group[metric]) for group in groups[kind]])
        for label, groups in models.items()
    ]
    return Plot(name, title, "lines", axis, titled(f"{metric}@{GROUP_CUTOFF}"), series, ticks)


def _with_margin(mean: float, margin: float) -> str:
    return " ± ".join(filter(None, [number(mean), number(margin)]))


def _finite(margin: float) -> float:
    return 0 if math.isnan(margin) else margin


def _p(p: float | None, name: str = "", equals: str = "") -> str:
    return f"{name}< 0.001" if p is not None and p < 0.001 else f"{name}{equals}{p:.3f}"
