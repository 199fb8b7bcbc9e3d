"""`Bench`: the one split and protocol under which an experiment's models are measured."""

from dataclasses import replace
from typing import Any, Literal

from twinrec.data.interactions import Interactions
from twinrec.data.reading import read, read_test
from twinrec.data.splits import Method, default_method, split
from twinrec.errors import TwinrecError
from twinrec.recommender.evaluation import HeldOut

Protocol = Literal["honest", "best-on-test"]
BEST_ON_TEST_LABEL = "best epoch picked on the test file"

_SPLITS = {
    "random": "a random {:.0%} of each user's pairs",
    "last": "each user's last pair",
    "latest": "the latest {:.0%} of each user's pairs",
    "time": "the latest {:.0%} of the pairs, after one cut in time",
}


class Bench:
    def __init__(
        self,
        log: Any,
        test: Any,
        reading: dict[str, Any],
        by: Method | None = None,
        test_size: float | None = None,
        repeats: bool = False,
        protocol: Protocol = "honest",
    ) -> None:
        if protocol not in ("honest", "best-on-test"):
            raise TwinrecError(f"the protocol is honest or best-on-test, not {protocol!r}")
        if test is not None and (by or test_size is not None):
            raise TwinrecError("a test log is given, so there is nothing to split; give only one")
        self.picks_on_test = protocol == "best-on-test"
        self.train = read(log, **reading)
        if test is None:
            by, size = by or default_method(self.train), 0.2 if test_size is None else test_size
            self.train, held = split(self.train, by, size, repeats=repeats)
            self._origin = _SPLITS[by].format(size)
        else:
            held = read_test(test, self.train.describe())
            self._origin = f"the test log {held.report.source}"
        if self.picks_on_test:
            held = _without_new_items(held, self.train)
            self._origin += ", less the items that training lacks, as the papers have it"
        train = self.train
        self.test = HeldOut(held, train.user_ids, train.item_ids, train.matrix, repeats)
        self.identity = {
            "training log": train.fingerprint(),
            "test log": held.fingerprint(),
            "--repeats": repeats,
            "--protocol": protocol,
        }

    @property
    def label(self) -> str:
        """What must stand beside every figure."""
        return BEST_ON_TEST_LABEL if self.picks_on_test else ""

    def describe(self) -> str:
        (users, items), counts = self.train.matrix.shape, self.test.counts
        seen = (
            "Lists keep seen items, and an item that a user has again is a hit."
            if self.test.repeats
            else "Each list is ranked over all the items that its user had not seen."
        )
        unknown = counts["unknown_users"]
        return (
            f"Trained on {self.train.matrix.nnz:,} pairs of {users:,} users and {items:,} items "
            f"from {self.train.report.source}. Tested on {counts['pairs']:,} pairs of "
            f"{counts['users']:,} users: {self._origin}. {seen}"
            + (f" {unknown:,} users with no training pairs are left out." if unknown else "")
        )


def _without_new_items(test: Interactions, train: Interactions) -> Interactions:
    known = train.item_ids.find(test.item_ids.values) >= 0
    return replace(test.select(known[test.matrix.indices]).compact(), timeline=None)
