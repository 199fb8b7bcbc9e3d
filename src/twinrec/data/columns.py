"""Which column of a table plays which role."""

from collections.abc import Callable

from twinrec.data.names import COLUMN_NAMES, is_event, plain
from twinrec.data.options import Reading
from twinrec.data.table import Table
from twinrec.data.times import look_like_dates, look_like_times
from twinrec.errors import TwinrecError

ROLES = ("user", "item", "time", "event", "rating", "weight")


def assign_roles(table: Table, reading: Reading, remembered: set[str]) -> dict[str, str]:
    """Map each role that is in use to its column.

    An option in `remembered` comes from a model's training log, and is passed over if this table
    has nothing for it.
    """
    roles: dict[str, str] = {}
    unused = set()
    for role in ROLES:
        asked = getattr(reading, f"{role}_col")
        if asked is None:
            continue
        if f"{role}_col" in remembered and asked.isdigit() and _has_usual_names(table):
            continue
        if column := find_column(table, asked):
            roles[role] = column
        elif asked.lower() == "none" and role not in ("user", "item"):
            unused.add(role)
        elif f"{role}_col" not in remembered:
            raise TwinrecError(f"--{role}-col {asked} is not one of its {listing(table)}")
    if reading.min_rating is None:
        roles.pop("rating", None)
        unused.add("rating")

    for role in ("user", "item", "time", "event", "rating", "quantity"):
        if role not in roles and role not in unused:
            # One column may be both the weight and the rating.
            taken = {column for other, column in roles.items() if other != "weight"}
            free = [column for column in table.sample.columns if column not in taken]
            guess = _by_name if table.header else _by_content
            if column := guess(table, role, free):
                roles[role] = column

    for role in "user", "item":
        if role not in roles:
            raise TwinrecError(
                f"the {role} is not recognised among its {listing(table)}; "
                f"name it with --{role}-col"
            )
    if roles["user"] == roles["item"]:
        raise TwinrecError("--user-col and --item-col are the same column")
    for option, role in ("min_rating", "rating"), ("event_weights", "event"):
        if getattr(reading, option) is not None and role not in roles and option not in remembered:
            raise TwinrecError(
                f"--{option.replace('_', '-')} finds no {role} among its {listing(table)}; "
                f"name it with --{role}-col"
            )
    return roles


def find_column(table: Table, asked: str) -> str | None:
    """The column with this name, else at this position, else with this name in any spelling."""
    names = dict(zip(table.sample.columns, table.header or (), strict=False))
    matches = (
        [column for column, name in names.items() if name == asked]
        or [column for column in table.sample.columns if column == asked]
        or [column for column, name in names.items() if plain(name) == plain(asked) != ""]
    )
    if len(matches) > 1:
        raise TwinrecError(f"columns {' and '.join(matches)} are both {asked!r}; give a position")
    return matches[0] if matches else None


def listing(table: Table) -> str:
    if table.header is None:
        return f"columns (there are {table.sample.width}, with no header)"
    return f"columns ({', '.join(table.header[:20])}{', ...' * (len(table.header) > 20)})"


def named_columns(table: Table, role: str, among: list[str]) -> list[list[str]]:
    """The columns whose names suit a role, in groups from the likeliest down."""
    groups = (
        [column for column in among if plain(table.label(column)) in names]
        for names in COLUMN_NAMES[role]
    )
    return [group for group in groups if group]


def _has_usual_names(table: Table) -> bool:
    return all(named_columns(table, role, table.sample.columns) for role in ("user", "item"))


def _by_name(table: Table, role: str, free: list[str]) -> str | None:
    groups = named_columns(table, role, free)
    named = [column for group in groups for column in group]
    if role in ("user", "item") and groups and len(groups[0]) > 1:
        choices = " or ".join(repr(table.label(column)) for column in groups[0])
        raise TwinrecError(f"the {role} could be {choices}; choose with --{role}-col")
    if role == "time":
        # A column called time may hold a duration or the hour alone, beside the real one.
        named.sort(key=lambda column: not look_like_times(table.values(column)))
    if role == "event" and not named:
        vague = ("type", "interaction", "activity", "status", "feedback")
        free = [column for column in free if plain(table.label(column)) in vague]
        return _by_content(table, role, free)
    return named[0] if named else None


def _by_content(table: Table, role: str, free: list[str]) -> str | None:
    if role in ("user", "item"):
        if free and look_like_dates(table.values(free[0])):
            raise TwinrecError(
                f"it has no header, and column {free[0]} holds dates and not the {role}; "
                "give --user-col and --item-col"
            )
        return free[0] if free else None

    def numeric(column: str) -> bool:
        values = table.values(column)
        return len(values) > 0 and values.str.contains(r"^-?[\d.,]+$").all()

    def events(column: str) -> bool:
        values = table.values(column).head(100)
        return 2 * sum(map(is_event, values)) > len(values)

    tests: dict[str, Callable[[str], bool]] = {
        "time": lambda column: look_like_times(table.values(column)),
        "event": events,
        "rating": numeric,
        "quantity": numeric,
    }
    return next(filter(tests[role], free), None)
