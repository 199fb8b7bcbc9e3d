"""The error that twinrec raises for a mistake that its user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class TwinrecError(ValueError):
    """Bad input or settings. The message names the cause and the fix."""


@contextmanager
def plain_validation_errors() -> Iterator[None]:
    """Turn pydantic's report into one line about the first bad value."""
    try:
        yield
    except ValidationError as report:
        error = report.errors()[0]
        name = ".".join(map(str, error["loc"]))
        if error["type"] == "value_error":
            raise TwinrecError(str(error["ctx"]["error"])) from None
        if error["type"] == "extra_forbidden":
            raise TwinrecError(f"there is no option {name!r}") from None
        raise TwinrecError(f"{name} cannot be {error['input']!r}: {error['msg'].lower()}") from None
