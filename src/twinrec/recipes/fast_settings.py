"""What each preset changes on the fast schedule, as chosen on validation data."""

from typing import Any

FAST_SETTINGS: dict[str, dict[str, Any]] = {
    "twincl": {"momentum": 0.2},
    "twincl-bpr": {"momentum": 0.2},
    "ncl": {"sampled": True, "clusters": 200},
}
