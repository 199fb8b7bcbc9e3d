"""The program, and the arguments that its commands share."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Group, Parameter

from twinrec.data.options import Reading

app = App(
    name="twinrec",
    help="Top-k recommendations from a log of who did what. Start with: twinrec demo",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)

_LOG_HELP = "A file, folder or glob, - for standard input, or a public data set's name."
Log = Annotated[str, Parameter(allow_leading_hyphen=True, help=_LOG_HELP)]
Folder = Annotated[Path, Parameter(help="A folder that train wrote.")]
Options = Annotated[Reading | None, Parameter(name="*", group=Group("Reading the log", sort_key=1))]
Count = Annotated[int, Parameter(name="-k", help="The length of a list.")]
Out = Annotated[Path | None, Parameter(help="Write to a .csv, .parquet, .jsonl or .xlsx file.")]
Json = Annotated[bool, Parameter(negative=(), help="Print JSON.")]
Flag = Annotated[bool, Parameter(negative=())]
Id = Annotated[str, Parameter(allow_leading_hyphen=True)]
ManyIds = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, json_list=False)]
Repeats = Annotated[
    bool, Parameter(negative=(), help="Count an item that a user has again as a hit.")
]
Sets = Annotated[
    list[str] | None,
    Parameter(help="One setting, as KEY=VALUE; twinrec models NAME lists them. May be repeated."),
]
Device = Annotated[str, Parameter(help="cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Parameter(help="CPU threads. By default, one for each core.")]


def given(reading: Reading | None) -> dict[str, Any]:
    return reading.given() if reading else {}


def settings_of(assignments: list[str] | None, **named: Any) -> dict[str, Any]:
    """The settings of --set, and of the options that were given."""
    from twinrec.recipes.config import parse_assignments

    return parse_assignments(assignments or []) | {k: v for k, v in named.items() if v is not None}
