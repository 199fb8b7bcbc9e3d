"""A log's description and a training summary, in words."""

from typing import Any

from rich.console import Console

from twinrec.cli.terminal import results, say, show_table

_SPLITS = {
    "random": "at random",
    "last": "as each user's last",
    "latest": "as each user's latest, by time or row",
    "time": "after a cut in time",
}


def log_line(facts: dict[str, Any]) -> str:
    """The one-line form of `show_log`."""
    details = [
        _columns(facts),
        facts["events"] and f"events: {_counts(facts['events'])}",
        facts["skipped"] and f"skipped: {_counts(facts['skipped'])}",
        *_notes(facts),
    ]
    return (
        f"{facts['source']}: {facts['users']:,} users, {facts['items']:,} items, "
        f"{facts['pairs']:,} pairs from {facts['rows']:,} rows ({'; '.join(filter(None, details))})"
    )


def show_log(facts: dict[str, Any]) -> None:
    rows = [
        ("log", f"{facts['source']} ({facts['form']})"),
        ("columns", _columns(facts)),
        ("rows", f"{facts['rows']:,}"),
        ("skipped", _counts(facts["skipped"]) or "none"),
        ("events", _counts(facts["events"])),
        *((name, f"{facts[name]:,}") for name in ("users", "items", "pairs")),
        ("density", f"{100 * facts['density']:.3g}%"),
        ("weights", _weights(facts["options"])),
        ("time span", facts["time_span"] and " to ".join(facts["time_span"]) + " UTC"),
        ("items per user", _spread(facts["items_per_user"])),
        ("users per item", _spread(facts["users_per_item"])),
        *(("note", note) for note in _notes(facts)),
    ]
    for name, value in rows:
        if value:
            say(f"{name:<16}{value}", results)


def show_summary(
    recipe: dict[str, Any], summary: dict[str, Any], console: Console, candidates: bool = True
) -> None:
    from twinrec.recipes.schedules import length_in_words  # It brings PyTorch.

    name, validation, test = recipe["name"], summary["validation"], summary["test"]
    length = ""
    if recipe["encoder"]:
        chosen = ", chosen on validation data," if validation else ""
        epochs = length_in_words(summary["epochs"], recipe["schedule"])
        length = f" for {epochs}{chosen} on the {recipe['schedule']['name']} schedule"
    say(f"Trained {name}{length} in {summary['seconds']:.1f} s ({summary['device']}).", console)
    if choice := summary["auto"]:
        _show_choice(recipe, choice, console, candidates)
    if validation:
        say(
            f"Validation, before training on every pair: {validation['pairs']:,} pairs of "
            f"{validation['users']:,} users, held out {_SPLITS[validation['split']]}."
            + f" That run learnt from {validation['share']:.0%} of the users, so it understates."
            * (validation["share"] < 1),
            console,
        )
        _show_metrics(name, validation, console)
    if test:
        say(f"Test: {held_out_line(test['metrics'])}", console)
        _show_metrics(name, test, console)
    if not validation and not test:
        say("No pairs were held out, so accuracy is not measured; --test LOG does that.", console)
    ours, popular = summary["variety"]["metrics"], summary["variety"]["popular"]
    say(
        f"The top 10 of {ours['users']:,} users covers {ours['coverage']:.1%} of the items "
        f"(popular: {popular['coverage']:.1%}).",
        console,
    )
    if ours["same_list"] > 0.5 and ours["users"] > 1:
        who = "Every user gets" if ours["same_list"] == 1 else "Most users get"
        like = "" if name == "popular" else ", as with popular"
        say(f"{who} the same list, apart from seen items{like}.", console)


def held_out_line(counts: dict[str, Any]) -> str:
    fates = {
        "unknown_users": "unknown users left out",
        "unknown_items": "unknown items counted as misses",
        "seen_pairs": "pairs left out because they were trained on",
        "repeat_pairs": "pairs are repeats, which count",
    }
    others = "".join(f"; {counts[key]:,} {fate}" for key, fate in fates.items() if counts.get(key))
    return f"{counts['pairs']:,} pairs of {counts['users']:,} users{others}."


def metric_rows(metrics: dict[str, float]) -> tuple[list[str], list[list[Any]]]:
    """A header of cutoffs, and a row for each metric."""
    keys = [key.split("@") for key in metrics if "@" in key]
    names, cutoffs = (list(dict.fromkeys(part)) for part in zip(*keys, strict=True))
    rows = [[name, *(metrics[f"{name}@{k}"] for k in cutoffs)] for name in names]
    return ["metric", *(f"@{k}" for k in cutoffs)], rows


def _show_choice(
    recipe: dict[str, Any], choice: dict[str, Any], console: Console, candidates: bool
) -> None:
    budget = f"a budget of {round(choice['budget'], 2):g} s"
    if candidates and choice["candidates"]:
        say(f"Tried with {budget}, each from the best before it:", console)
        rows = [
            [c["change"], f"{c['share']:.0%}", c["ndcg@20"], "kept" * c["kept"]]
            for c in choice["candidates"]
        ]
        show_table(["change", "users", "ndcg@20", ""], rows, console)
    elif choice["is_too_small"]:
        say(f"With {budget} there is no room for a search; a larger --budget buys one.", console)
    losses, forms = (
        ", ".join(f"{each['type']} {each['weight']:g}" for each in recipe[parts] if each["weight"])
        for parts in ("objectives", "closed_forms")
    )
    say(
        f"Vectors: {recipe['dim']} dimensions, depth {recipe['encoder']['layers']}, trained on "
        f"{losses}." + f" Weights beside them: {forms}." * bool(forms),
        console,
    )


def _show_metrics(name: str, both: dict[str, Any], console: Console) -> None:
    keys = ("recall@10", "recall@20", "ndcg@10", "ndcg@20", "coverage@20")
    models = {name: both["metrics"], "popular": both["popular"]}
    rows = [[model, *(metrics[key] for key in keys)] for model, metrics in models.items()]
    show_table(["", *keys], rows, console)


def _columns(facts: dict[str, Any]) -> str:
    if facts["form"] == "adjacency list":
        return "each line is a user, then their items"
    used = {role: name for role, name in facts["columns"].items() if role != "quantity"}
    roles = ", ".join(f"{role} = {name}" for role, name in used.items())
    if "quantity" in facts["columns"]:
        roles += f", returns = negative {facts['columns']['quantity']}"
    return roles if facts["has_header"] else f"no header, so {roles}"


def _weights(options: dict[str, Any]) -> str:
    names = [name for name in ("weight_col", "event_weights", "half_life") if name in options]
    asked = ", ".join(f"--{name.replace('_', '-')} {options[name]}" for name in names)
    return asked or "each pair counts once"


def _notes(facts: dict[str, Any]) -> list[str]:
    problem = facts["time_problem"]
    return [*facts["notes"], *([f"the times are not used: {problem}"] if problem else [])]


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _spread(marks: dict[str, int]) -> str:
    return ", ".join(f"{name} {value:,}" for name, value in marks.items())
