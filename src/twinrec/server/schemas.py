"""Requests and responses, with their limits. The OpenAPI description derives from these."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs

from fastapi.exceptions import RequestValidationError
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
)
from pydantic.json_schema import SkipJsonSchema

from twinrec.recommender.filters import CAP, CONDITION

REPEATABLE = (b"where", b"deny")  # In an address.
MOST_K = 1000
MOST_IDS = 10_000  # In a history, and in each list of items.
_MOST_CONDITIONS = 32
_MOST_IN_ADDRESS = 50

Text = Annotated[str, Field(max_length=1024)]
# JSON has one kind of number, so 5.0 is whole, while true and "5" are not.
_WHOLE = BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)
Count = Annotated[StrictInt, Field(ge=1, le=MOST_K), _WHOLE]
Id = StrictStr | Annotated[StrictInt, _WHOLE]
Ids = Annotated[list[Id], Field(max_length=MOST_IDS)]
K = Annotated[int, Field(ge=1, le=MOST_K, description="The length of the list.")]
# The patterns are for the description alone, since the model's own errors say more.
Condition = Annotated[
    Text,
    Field(
        description="Such as category=books or price<20.", json_schema_extra={"pattern": CONDITION}
    ),
]
Where = Annotated[list[Condition], Field(max_length=_MOST_CONDITIONS)]
Value = Text | StrictInt | StrictFloat | StrictBool
WhereEqual = Annotated[dict[Text, Value | list[Value]], Field(max_length=_MOST_CONDITIONS)]
Cap = Annotated[
    Text,
    Field(
        description="The most items with one value, as in category=2.",
        json_schema_extra={"pattern": CAP},
    ),
]
CapByName = Annotated[dict[Text, Count], Field(min_length=1, max_length=1)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt filter must not pass for none.


class ListQuery(Request):
    user: Text
    k: K = 10
    where: Where = []
    deny: Annotated[list[Text], Field(max_length=_MOST_IN_ADDRESS)] = []
    cap: Cap | SkipJsonSchema[None] = None
    keep_seen: bool = False

    @classmethod
    def of(cls, query: bytes) -> Self:
        fields = parse_qs(query.decode(errors="replace"), keep_blank_values=True)
        values = {key: x if key.encode() in REPEATABLE else x[0] for key, x in fields.items()}
        try:
            return cls.model_validate(values)
        except ValidationError as report:
            errors = [each | {"loc": ("query", *each["loc"])} for each in report.errors()]
            raise RequestValidationError(errors) from None

    @classmethod
    def parameters(cls) -> list[dict[str, Any]]:
        """The fields, as OpenAPI describes those of an address."""
        schema = cls.model_json_schema()
        return [
            {"name": name, "in": "query", "required": name in schema["required"], "schema": field}
            for name, field in schema["properties"].items()
        ]


class Person(Request):
    user: Id | None = None
    history: Ids | None = Field(default=None, description="Added to a known user's stored items.")


class ListBody(Person):
    k: Count | None = Field(default=None, description="By default 10, or every candidate.")
    allow: Ids | None = None
    deny: Ids | None = None
    where: Where | WhereEqual | Condition | None = None
    cap: Cap | CapByName | None = None
    keep_seen: StrictBool = False
    candidates: Ids | None = Field(default=None, description="Rank these items, seen or not.")


class ExplainBody(Person):
    item: Id


class Entry(BaseModel):
    item_id: str | int
    rank: int
    score: float
    title: str | None = None
    source: Literal["popular", "columns"] | None = None


class Entries(BaseModel):
    items: list[Entry]


class Recommendations(Entries):
    source: Literal["model", "popular"] = Field(description="popular if no history is known.")
    ignored: int = Field(description="The unknown items of the history and the candidates.")


class Part(BaseModel):
    item_id: str | int | None
    kind: str
    contribution: float
    title: str | None = None


class Explanation(BaseModel):
    score: float
    parts: list[Part]


class Item(BaseModel):
    item_id: str | int
    title: str


class Items(BaseModel):
    items: list[Item]


class Health(BaseModel):
    status: Literal["ok"]
    version: int = Field(description="Rises when this worker takes up a new model.")
    is_current: bool = Field(description="False if the folder's model was refused.")
    approximate: bool


class Error(BaseModel):
    detail: str
