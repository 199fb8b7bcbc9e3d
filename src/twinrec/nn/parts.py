"""The base of everything that a recipe is built from."""

import dataclasses
from typing import Any, ClassVar, dataclass_transform

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass
from torch.nn import Module, Parameter

from twinrec.errors import TwinrecError, plain_validation_errors


@dataclasses.dataclass(frozen=True)
class Range:
    """Where `tune` looks for a parameter, as in `Annotated[float, Range(0.05, 0.5)]`.

    A range of positive floats is searched on a logarithmic scale.
    """

    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Around:
    """A `Range` from the recipe's value over `factor` to its value times `factor`."""

    factor: float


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
        _refuse_module_habits(cls)
        dataclass(cls, frozen=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
        cls.__init__ = plain_validation_errors()(cls.__init__)  # type: ignore[method-assign]


def _refuse_module_habits(kind: type) -> None:
    """A part is not a `torch.nn.Module`. One's weights would stay as they are, with no error."""
    own = vars(kind)
    if "__init__" in own or any(isinstance(each, Module | Parameter) for each in own.values()):
        raise TwinrecError(
            f"{kind.__name__} cannot have an __init__ or torch.nn modules; declare settings as "
            "annotated attributes, and get weights from network.linear or network.weight"
        )
    if "forward" in own and "__call__" not in own:
        raise TwinrecError(f"{kind.__name__} needs __call__ in place of forward")
