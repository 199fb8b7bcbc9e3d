"""The base of everything that a recipe is built from."""

from typing import Any, ClassVar, dataclass_transform

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass


@dataclass_transform(frozen_default=True, field_specifiers=(Field,))
class Part:
    """An immutable, validated set of parameters, with the code that uses them.

    A subclass declares each parameter once, as an annotated attribute. TOML files, `--set`,
    `twinrec models` and the saved manifest all derive from that declaration.
    """

    structure: ClassVar[tuple[str, ...]] = ()  # Fields that are not parameters.
    __pydantic_fields__: ClassVar[dict[str, Any]]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
