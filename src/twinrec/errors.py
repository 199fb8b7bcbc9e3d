"""The error that twinrec raises for a mistake that its user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from pydantic import ValidationError


class TwinrecError(ValueError):
    """Bad input or settings. The message names the cause and the fix."""


class Unknown(TwinrecError):
    """An id or a column that the model does not have."""


class IgnoredItems(UserWarning):
    """Some items of a call are not in the model."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count

    def __str__(self) -> str:
        return f"ignored {self.count:,} unknown item{'s' * (self.count != 1)}"


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise TwinrecError(
            f"{purpose} needs {' and '.join(missing)}; install twinrec with the extra [{extra}]"
        )


def first_complaint(report: ValidationError) -> str:
    """Pydantic's report, as one line about the first bad value."""
    error = report.errors()[0]
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"there is no option {name!r}"
    if error["type"] == "missing":
        return f"{name} must be given"
    if error["type"] == "tuple_type":
        return f"{name} must be a list; in TOML, write each as [[{name}]]"
    if isinstance(error["input"], type):
        return f"{name} takes an instance; write {error['input'].__name__}()"
    return f"{name} cannot be {error['input']!r}: {error['msg'].lower()}"


@contextmanager
def plain_validation_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as report:
        raise TwinrecError(first_complaint(report)) from None
