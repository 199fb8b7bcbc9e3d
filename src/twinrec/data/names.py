"""The names that people give to columns and events."""

import re

# For each role, groups of names in falling order of preference. Two columns of the user's or the
# item's best group are ambiguous; for other roles the first one wins.
_USERS = (
    "user customer cust client visitor member reviewer buyer shopper player listener viewer "
    "reader account person profile subscriber"
)
_ITEMS = (
    "item product prod article movie film book song track artist game app video business "
    "content sku anime recipe course listing venue news post"
)


def _spell(things: str, *endings: str) -> set[str]:
    return {thing + ending for thing in things.split() for ending in endings}


_ID_ENDINGS = ("id", "key", "code", "no", "number", "uuid", "idx")
COLUMN_NAMES: dict[str, list[set[str]]] = {
    "user": [
        _spell(_USERS, "", *_ID_ENDINGS) | {"uid", "fullvisitorid", "userpseudoid", "steamid"},
        _spell(_USERS, "name", "email") | {"email"},
        {"session", "sessionid"},
    ],
    "item": [
        _spell(_ITEMS, "", *_ID_ENDINGS) | {"iid", "asin", "parentasin", "isbn", "stockcode"},
        _spell(_ITEMS, "name", "title") | {"title"},
    ],
    "time": [
        {"timestamp", "unixreviewtime", "unixtime", "ts", "timestampms", "tdat"},
        _spell("event order invoice purchase transaction review click", "time", "timestamp"),
        _spell("event order invoice purchase transaction review", "date", "datetime"),
        {"datetime", "createdat", "created", "occurredat", "orderedat", "purchasedat", "playedat"},
        {"time", "date"},
    ],
    "event": [
        {"event", "eventtype", "eventname", "action", "actiontype", "interactiontype"},
        {"behavior", "behaviour", "behaviortype", "behaviourtype", "transactiontype"},
    ],
    "rating": [
        _spell(_ITEMS + " user review star", "rating") | {"rating", "ratings", "stars", "overall"},
        {"score"},
    ],
    "quantity": [
        {"quantity", "qty", "units", "orderquantity", "quantityordered", "count", "weight"},
        {"amount"},
    ],
    "title": [_spell(_ITEMS, "name", "title") | {"title", "name"}, {"description"}],
}

_USUAL_EVENT = re.compile(
    r"(page|product|item)?(view|click|play|purchase|buy|like|order|watch|listen)(ed|d)?"
    r"|pv|fav|cart|addtocart|transaction|checkout"
)
_UNDOING_WORD = re.compile(
    r"\b(remov(e|ed|al)|delete[d]?|refund(ed|s)?|return(ed|s)?|cancel(l?ed|l?ation)?|chargeback"
    r"|reject(ed)?|dismiss(ed)?|hide|dislike[d]?|downvote[d]?|thumbs? ?down|not ?interested"
    r"|un ?(like|follow|subscribe|save|bookmark|favou?rite)(d|ed)?|(remove|delete)d?from\w+)\b"
)


def plain(name: str) -> str:
    """Lower case letters and digits alone, less a RecBole type such as `:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().lower())


def is_column_name(name: str, role: str) -> bool:
    return any(plain(name) in group for group in COLUMN_NAMES[role])


def undoes(event: str) -> bool:
    """Whether an event type plainly takes back or rejects an interaction."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", event).lower()
    return bool(_UNDOING_WORD.search(words)) and not re.search(r"visit|return to", words)


def is_event(value: str) -> bool:
    return bool(_USUAL_EVENT.fullmatch(plain(value))) or undoes(value)
