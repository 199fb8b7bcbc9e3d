"""Scorers. A model's score for a user and an item is the sum of its scorers'."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy import sparse

from twinrec.data.merging import enlarged
from twinrec.ranking.topk import ByLength, Fill, Positions, Scores
from twinrec.recommender.people import STRANGER, People


@dataclass(frozen=True, eq=False)
class Scorer:
    """Its fields are arrays or plain values, and they are all that is saved."""

    name: ClassVar[str]  # What to call its share of a score.
    user_rows: ClassVar[tuple[str, ...]] = ()  # The fields with a row for each user.
    item_rows: ClassVar[tuple[str, ...]] = ()
    whole_rows: ClassVar[bool] = False  # Whether `scoring` holds a score for every item.

    def scoring(self, people: People) -> Fill:
        """Do the work that all items share, and return the rest."""
        raise NotImplementedError

    def propose(self, people: People, count: int) -> Positions:
        """Up to `count` candidates for each person that an index of vectors would miss, or -1."""
        return np.empty((len(people), 0), np.int64)

    def scaled(self, factors: Scores) -> Self:
        """This scorer with each item's score multiplied by its factor."""
        raise NotImplementedError

    def score_some(self, people: People, items: Positions) -> Scores:
        """Score each person's own row of `items`."""
        raise NotImplementedError

    def score_users(self, history: sparse.csr_array, items: Positions, out: Scores) -> None:
        """Write every user's score for each item into `out`, of shape (items, users)."""
        raise NotImplementedError

    def parts(self, person: People, item: int) -> Scores:
        """What each item of one person's history adds to an item's score."""
        return np.zeros(person.history.nnz, np.float32)

    @property
    def remainder(self) -> str:
        """What to call the share of a score that `parts` leaves."""
        return self.name

    def completed(self, history: sparse.csr_array) -> Self:
        """This scorer, ready to answer for any history."""
        return self

    def extended(self, before: sparse.csr_array, after: sparse.csr_array) -> Self:
        """This scorer for a history with more pairs, and more users and items at its ends."""
        raise NotImplementedError

    def keeping(self, history: sparse.csr_array, users: Positions, items: Positions) -> Self:
        """This scorer for some of the history's users and items."""
        rows = dict.fromkeys(self.user_rows, users) | dict.fromkeys(self.item_rows, items)
        return replace(self, **{name: getattr(self, name)[kept] for name, kept in rows.items()})


def _no_rows() -> Scores:
    return np.zeros((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Vectors(Scorer):
    """The dot product, and not the cosine: an item's length carries its popularity.

    A node's vector is the weighted sum of its neighbours' messages over √degree, plus a part of its
    own. That holds exactly for a linear encoder, and for others the messages are a fit.
    """

    name = "low-rank vectors"
    user_rows = "users", "user_messages"
    item_rows = "items", "item_messages"

    users: Scores  # (users, dim)
    items: Scores  # (items, dim)
    user_messages: Scores = field(default_factory=_no_rows)
    item_messages: Scores = field(default_factory=_no_rows)
    is_exact: bool = False

    def of(self, people: People) -> Scores:
        """Each person's vector."""
        if people.given is None:
            return self.users.take(people.users, axis=0)
        vectors = received(people.given, self.item_messages)
        if (known := people.users != STRANGER).any():
            own = self.users[people.users] - received(people.stored_history, self.item_messages)
            vectors[known] += own[known]
        return vectors

    def scoring(self, people: People) -> Fill:
        return products(self.of(people), self.items)

    def score_some(self, people: People, items: Positions) -> Scores:
        return cast(Scores, self.items[items] @ self.of(people)[:, :, None])[:, :, 0]

    def score_users(self, history: sparse.csr_array, items: Positions, out: Scores) -> None:
        np.matmul(self.users, self.items[items].T, out=out.T)

    def parts(self, person: People, item: int) -> Scores:
        history = person.history
        parts: Scores = self.item_messages[history.indices] @ self.items[item] * history.data
        return parts / np.float32(history.data.sum() ** 0.5)

    @property
    def remainder(self) -> str:
        return "own vector" if self.is_exact else "own vector and approximation"

    def scaled(self, factors: Scores) -> Self:
        """The users' messages no longer add up to the items, so `completed` fits others."""
        return replace(self, items=self.items * factors[:, None], user_messages=_no_rows())

    @cached_property
    def by_length(self) -> ByLength:
        return ByLength.of(self.items)

    @cached_property
    def unit_users(self) -> Scores:
        return _unit(self.users)

    @cached_property
    def unit_items(self) -> Scores:
        return _unit(self.items)

    def completed(self, history: sparse.csr_array) -> Self:
        """With no exact messages, take the linear map of the neighbours' vectors that fits best."""
        fitted: dict[str, Any] = {}
        if not len(self.user_messages):
            fitted["user_messages"] = _fitted_messages(history.T.tocsr(), self.users, self.items)
        if not len(self.item_messages):
            fitted["item_messages"] = _fitted_messages(history, self.items, self.users)
        return replace(self, **fitted)

    def extended(self, before: sparse.csr_array, after: sparse.csr_array) -> Self:
        """Old items stay where they are. Users follow their histories."""
        n_users, n_items = before.shape
        own = self.users - received(before, self.item_messages)
        own, newcomers = _padded(own, after.shape[0]), after[n_users:]
        # New users from old items, then new items from all users, then all users from all items.
        placed = received(newcomers[:, :n_items], self.item_messages)
        degrees = before.sum(axis=1), placed, newcomers.sum(axis=1)
        user_messages = np.concatenate(
            [self.user_messages, _alike(self.user_messages, self.users, *degrees)]
        )
        # An item that had no events is as new as one that was unknown.
        items = _padded(self.items, after.shape[1])
        had, has = _padded(before.sum(axis=0)[:, None], len(items))[:, 0], after.sum(axis=0)
        new = np.flatnonzero((had == 0) & (has > 0))
        items[new] = received(after[:, new].T.tocsr(), user_messages)
        # One that only new users have is tied to nothing, and is taken for an average item.
        items[new[~items[new].any(axis=1)]] = self.items.mean(axis=0)
        item_messages = _padded(self.item_messages, len(items))
        item_messages[new] = _alike(
            self.item_messages, self.items, had[:n_items], items[new], has[new]
        )
        users = own + received(after, item_messages)
        same = np.flatnonzero(
            np.diff((after - enlarged(before, after.shape)).indptr)[:n_users] == 0
        )
        users[same] = self.users[same]  # To the last bit.
        return replace(
            self, users=users, items=items, user_messages=user_messages, item_messages=item_messages
        )

    def with_items_at(self, positions: Positions, mix: "Mix") -> Self:
        """Put items that have no events at a mix of the other items' vectors."""
        items, messages = self.items.copy(), self.item_messages.copy()
        items[positions] = mix[0] @ (mix[1] @ self.items)
        messages[positions] = mix[0] @ (mix[1] @ self.item_messages)
        return replace(self, items=items, item_messages=messages)


Mix = tuple[sparse.csr_array, sparse.csr_array]  # Placed items × groups, and groups × items.


@dataclass(frozen=True, eq=False)
class Prior(Scorer):
    """One score for each item, whoever asks."""

    name = "popularity"

    items: Scores

    @classmethod
    def of(cls, history: sparse.csr_array) -> Self:
        return cls(history.sum(axis=0).astype(np.float32))

    def scoring(self, people: People) -> Fill:
        return lambda items, out: np.copyto(out, self.items[items])

    def score_some(self, people: People, items: Positions) -> Scores:
        return self.items[items]

    def score_users(self, history: sparse.csr_array, items: Positions, out: Scores) -> None:
        out[:] = self.items[items, None]

    def scaled(self, factors: Scores) -> Self:
        return replace(self, items=self.items * factors)

    def extended(self, before: sparse.csr_array, after: sparse.csr_array) -> Self:
        return self.of(after).scaled(self._rates(before, after.shape[1]))

    def keeping(self, history: sparse.csr_array, users: Positions, items: Positions) -> Self:
        rates = self._rates(history, history.shape[1])
        return self.of(history[users][:, items]).scaled(rates[items])

    def _rates(self, history: sparse.csr_array, n_items: int) -> Scores:
        """What a pair adds to each item's score. An item that has none takes the mean."""
        degrees = history.sum(axis=0)
        rates = np.full(n_items, self.items.sum() / degrees.sum(), np.float32)
        np.divide(self.items, degrees, out=rates[: len(degrees)], where=degrees > 0)
        return rates


def products(queries: Scores, vectors: Scores) -> Fill:
    return lambda items, out: np.matmul(vectors[items], queries.T, out=out.T)


def received(rows: sparse.csr_array, messages: Scores) -> Scores:
    """Each row's weighted sum of its columns' messages, over the root of its total weight."""
    sums: Scores = rows @ messages
    sums *= inverse_roots(rows)[:, None]
    return sums


def inverse_roots(rows: sparse.csr_array) -> Scores:
    """1 / √ of each row's total weight. For one row this is far quicker than its `sum`."""
    totals = np.zeros(len(rows.data) + 1)
    rows.data.cumsum(dtype=np.float64, out=totals[1:])
    totals = totals[rows.indptr]
    roots: Scores = (np.maximum(totals[1:] - totals[:-1], 1e-12) ** -0.5).astype(np.float32)
    return roots


def powers(degrees: Scores, exponent: float) -> Scores:
    """Each degree to this power, and 0 for a node with no edge."""
    return np.power(degrees, exponent, out=np.zeros(degrees.shape, np.float32), where=degrees > 0)


def normalised(history: sparse.csr_array) -> sparse.csr_array:
    """Each pair's weight over the roots of its user's and its item's degrees."""
    weights = history.data * np.repeat(inverse_roots(history), np.diff(history.indptr))
    weights *= powers(history.sum(axis=0), -0.5)[history.indices]
    return sparse.csr_array((weights, history.indices, history.indptr), history.shape)


def _fitted_messages(rows: sparse.csr_array, senders: Scores, receivers: Scores) -> Scores:
    scaled = senders * _inverse_root(rows.sum(axis=0))
    return scaled @ _best_map(received(rows, scaled), receivers)


def _alike(
    messages: Scores, vectors: Scores, degrees: Scores, new: Scores, new_degrees: Scores
) -> Scores:
    """Messages for new nodes, which are to their vectors as the old nodes' are to theirs."""
    if not len(new):
        return new
    return (new * _inverse_root(new_degrees)) @ _best_map(
        vectors * _inverse_root(degrees), messages
    )


def _best_map(inputs: Scores, outputs: Scores) -> Scores:
    """Least squares, with a slight ridge for the directions that the inputs hardly have."""
    gram = (inputs.T @ inputs).astype(np.float64)
    ridge = (1e-3 * gram.trace() / len(gram) + 1e-30) * np.eye(len(gram))
    return np.linalg.solve(gram + ridge, inputs.T @ outputs).astype(np.float32)


def _inverse_root(degrees: Scores) -> Scores:
    return powers(degrees, -0.5)[:, None]


def _unit(vectors: Scores) -> Scores:
    lengths: Scores = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    return vectors / lengths


def _padded(rows: Scores, length: int) -> Scores:
    return np.pad(rows, ((0, length - len(rows)), (0, 0)))
