"""The commands that ask a saved model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from twinrec.cli.shared import Count, Flag, Folder, Id, ManyIds, Options, Out, app, given
from twinrec.cli.terminal import say
from twinrec.errors import TwinrecError

if TYPE_CHECKING:
    from twinrec.recommender.model import Recommender

_FILTERS = Parameter(group=Group("Filters", sort_key=0))
_ENTRIES_AT_ONCE = 250_000


@app.command(sort_key=4)
def recommend(
    folder: Folder,
    /,
    *,
    user: ManyIds = None,
    history: ManyIds = None,
    histories: str | None = None,
    all: Flag = False,
    k: Annotated[
        int | None, Parameter(name="-k", help="The length of a list. By default, 10.")
    ] = None,
    out: Out = None,
    details: Flag = False,
    approximate: Flag = False,
    allow: Annotated[ManyIds, _FILTERS] = None,
    allow_file: Annotated[Path | None, _FILTERS] = None,
    deny: Annotated[ManyIds, _FILTERS] = None,
    deny_file: Annotated[Path | None, _FILTERS] = None,
    where: Annotated[ManyIds, _FILTERS] = None,
    cap: Annotated[str | None, _FILTERS] = None,
    keep_seen: Annotated[Flag, _FILTERS] = False,
    candidate: Annotated[ManyIds, _FILTERS] = None,
    reading: Options = None,
) -> None:
    """List the best unseen items for users, or for anyone with a history.

    Args:
        user: A user's id. May be repeated. An unknown one with no history gets the popular items.
        history: An item that a stranger has had, or that --user has had since. May be repeated.
        histories: A log of many people's events, who each get a list.
        all: Every user of the model.
        details: Add each entry's source, and its user's count of ignored items.
        approximate: Use the index that twinrec index built.
        allow: An item that lists are limited to. May be repeated.
        allow_file: The same, from a file with one id on each line.
        deny: An item that is never listed. May be repeated.
        deny_file: The same, from a file with one id on each line.
        where: A condition on an item column, as in category=books or 'price<20'. May be repeated.
        cap: The most items with one value of a column, as in category=2.
        keep_seen: Keep the items of the history.
        candidate: An item to rank, seen or not, in place of all items. May be repeated.
    """
    from twinrec.cli.output import emit
    from twinrec.data.reading import read_test

    if bool(user or history or histories) == all:
        raise TwinrecError("give either --all, or --user ID, --history ID or --histories LOG")
    if history and histories:
        raise TwinrecError("give either --history or --histories")
    if given(reading) and not histories:
        raise TwinrecError("the options for reading a log need --histories LOG")
    model = _loaded(folder, out, histories, allow_file, deny_file)
    options: dict[str, Any] = {
        "history": read_test(histories, model.data, **given(reading)) if histories else history,
        "allow": _with_file(allow, allow_file),
        "deny": _with_file(deny, deny_file),
        "where": where,
        "cap": cap,
        "keep_seen": keep_seen,
        "candidates": candidate,
        "details": details,
        "approximate": approximate,
    }
    if all:
        size = max(_ENTRIES_AT_ONCE // max(min(k or 10, len(model.item_ids)), 1), 1)
        parts = (model.users[at : at + size] for at in range(0, len(model.user_ids), size))
        emit((model.recommend(users, k, **options) for users in parts), out, model)
        return
    lists = model.recommend(user, k, **options)
    if "source" in lists and (blank := lists.filter(source="popular")["user_id"].n_unique()):
        who = f"{blank:,} of {lists['user_id'].n_unique():,} users"
        say(f"With no history that the model knows, {who} got the popular items.")
    emit([lists], out, model)


@app.command(sort_key=5)
def similar(
    folder: Folder, id: Id, /, *, users: Flag = False, k: Count = 10, out: Out = None
) -> None:
    """List the items nearest to an item, or the users nearest to a user.

    Args:
        id: An item's id.
        users: Take the id as a user's.
    """
    from twinrec.cli.output import emit

    model = _loaded(folder, out)
    emit([(model.similar_users if users else model.similar)(id, k)], out, model)


@app.command(sort_key=10)
def explain(
    folder: Folder,
    user: Id | None = None,
    item: Id | None = None,
    *,
    history: ManyIds = None,
    out: Out = None,
) -> None:
    """Split an item's score among the items of a history.

    Args:
        user: A user's id.
        item: The item whose score is explained.
        history: An item that a stranger has had, or that the user has had since. May be repeated.
    """
    from twinrec.cli.output import emit

    if item is None or (user is None and not history):
        raise TwinrecError("give --item ID, and --user ID or --history ID")
    model = _loaded(folder, out)
    parts = model.explain(user, item, history=history)
    if user is not None and not history and model.user_ids.find(user)[0] < 0:
        say(f"The model has no user {user!r}, so this is the score among the popular items.")
    emit([parts], out, model)
    say(f"These add up to the score, {parts['contribution'].sum():.4f}.")


@app.command(sort_key=11)
def audience(
    folder: Folder, item: Id, /, *, k: Count = 10, keep_seen: Flag = False, out: Out = None
) -> None:
    """List the best users for an item.

    Args:
        item: An item's id.
        keep_seen: Keep the users who have had it.
    """
    from twinrec.cli.output import emit

    emit([_loaded(folder, out).audience(item, k, keep_seen=keep_seen)], out, None)


def _loaded(folder: Path, out: Path | None, *inputs: str | Path | None) -> "Recommender":
    from twinrec.cli.output import refuse_inputs
    from twinrec.recommender.model import load

    model = load(folder)
    refuse_inputs(out, folder, [model.data["source"], *filter(None, inputs)])
    return model


def _with_file(ids: list[str] | None, path: Path | None) -> list[str] | None:
    if path is None:
        return ids
    try:
        return [*(ids or []), *path.read_text("utf-8-sig").splitlines()]
    except UnicodeError:
        raise TwinrecError(f"cannot read {path}: it is not UTF-8 text") from None
