"""`report`: the page for one trained model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from twinrec.errors import TwinrecError
from twinrec.experiments import sections
from twinrec.experiments.page import Page, Plot, Sample, Section, Table
from twinrec.experiments.sections import number, titled
from twinrec.experiments.writing import require_libraries, write_page
from twinrec.files import explaining_failure
from twinrec.recipes.schedules import length_in_words
from twinrec.recommender.model import Recommender, load
from twinrec.recommender.storage import is_report
from twinrec.training.length import WATCHED
from twinrec.training.summary import tested

_ITEMS_SHOWN = 10
_METRICS = ("recall@10", "recall@20", "ndcg@10", "ndcg@20", "hit_rate@20", "coverage@20", "gini@20")


def report(
    model: Recommender | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    test: Any = None,
    repeats: bool = False,
    users: int = 6,
    **reading: Any,
) -> Path:
    """Write a model's page, with its plots as SVG in a folder beside it, and return its path.

    Args:
        model: A `Recommender`, or its folder.
        out: An HTML file. By default, report.html in the model's folder.
        test: A log to measure on. By default, the figures are those that training recorded.
        repeats: Count an item that a user has again in `test` as a hit.
        users: How many users to show with their history and their list.
    """
    require_libraries("report")
    if users < 0:
        raise TwinrecError(f"users must be 0 or more, not {users}")
    if test is None and (repeats or reading):
        raise TwinrecError("--repeats and the options for reading a log need --test LOG")
    if isinstance(model, Recommender) and out is None:
        raise TwinrecError("give out, the HTML file to write")
    path = Path(out or Path(str(model), "report.html")).expanduser()
    trained = model if isinstance(model, Recommender) else load(model)
    with explaining_failure(path):
        if path.suffix.lower() != ".html" or (path.exists() and not is_report(path)):
            raise TwinrecError(f"{path} must be a new .html file, or a report that twinrec wrote")
    summary = dict(trained.summary)
    if test is not None:
        summary["test"] = tested(trained.ranker, trained.held_out(test, repeats, **reading))
    write_page(_page(trained, summary, users), path, path.with_name(f"{path.stem}-files"))
    return path


def _page(model: Recommender, summary: dict[str, Any], users: int) -> Page:
    name, data = model.recipe["name"], model.data
    kind = "test" if summary["test"] else "validation"
    found, parts = summary[kind], []
    answer = f"{name} was trained on every pair, so its accuracy is not measured"
    detail = "To measure it, give a test log: twinrec report DIR --test LOG."
    if found:
        answer, detail = _verdict(name, kind, found)
        parts.append(_accuracy(name, kind, found))
    if curves := _curves(name, summary):
        parts.append(Section("Learning curves", plots=curves))
    if summary.get("auto") and (candidates := summary["auto"]["candidates"]):
        rows = [
            [c["change"], f"{c['share']:.0%}", number(c["ndcg@20"]), "yes" * c["kept"]]
            for c in candidates
        ]
        table = Table(
            "candidates", "On validation data", ["Change", "Users", "NDCG@20", "Kept"], rows
        )
        parts.append(Section("What auto tried", tables=[table]))
    if users:
        text = "From the least active user to the most active."
        parts.append(Section("Sample users", text, samples=_samples(model, users)))
    epochs = summary["epochs"]
    length = f" for {length_in_words(epochs, model.recipe['schedule'])}" if epochs else ""
    method = (
        f"Trained{length} in {summary['seconds']:,.1f} s on {data['pairs']:,} pairs of "
        f"{data['users']:,} users and {data['items']:,} items from {data['source']}."
    )
    return Page("twinrec model report", answer, detail, [*parts, Section("Method", method)])


def _verdict(name: str, kind: str, found: dict[str, Any]) -> tuple[str, str]:
    ours, popular = found["metrics"]["recall@20"], found["popular"]["recall@20"]
    against = "no more than the popular items do"
    if ours > popular:
        against = f"where the popular items find {popular:.1%}"
    counts = found["metrics"] if kind == "test" else found
    detail = f"That is Recall@20 on {counts['pairs']:,} {kind} pairs of {counts['users']:,} users."
    if kind == "validation":
        detail += " They were held out of a first run; the saved model has learnt from them too."
        if found["share"] < 1:
            detail += f" That run had only {found['share']:.0%} of the users, so it understates."
    return f"{name}'s top 20 finds {ours:.1%} of a user's held-out items, {against}", detail


def _accuracy(name: str, kind: str, found: dict[str, Any]) -> Section:
    models = {name: found["metrics"], "popular": found["popular"]}
    rows = [[label, *(number(each.get(key)) for key in _METRICS)] for label, each in models.items()]
    table = Table("accuracy", f"On {kind} data", ["Model", *map(titled, _METRICS)], rows)
    groups = {name: found["groups"], "popular": found["popular_groups"]}
    plots = [
        sections.activity_plot("activity", groups),
        sections.popularity_plot("popularity", groups),
    ]
    return Section("Accuracy", tables=[table], plots=plots)


def _curves(name: str, summary: dict[str, Any]) -> list[Plot]:
    search = {name: summary["validation"]["curve"] if summary["validation"] else []}
    losses = {name: list(enumerate(summary["losses"], 1))}
    axis = f"Validation {titled(WATCHED)}"
    return [
        *sections.curves_plot("search", "The search for a length", axis, search),
        *sections.curves_plot("loss", "The training on every pair", "Mean loss", losses),
    ]


def _samples(model: Recommender, count: int) -> list[Sample]:
    order = np.diff(model.ranker.history.indptr).argsort(kind="stable")
    count = min(count, len(order))
    samples = []
    for user in model.users.gather(order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]):
        history, listed = model.seen(user), model.recommend(user, _ITEMS_SHOWN)["item_id"]
        shown = [model.titles(items).to_list() for items in (history[:_ITEMS_SHOWN], listed)]
        samples.append(Sample(str(user), shown[0], len(history) - len(shown[0]), shown[1]))
    return samples
