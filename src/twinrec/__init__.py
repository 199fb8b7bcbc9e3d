"""Top-k recommendations from a log of who did what.

>>> model = twinrec.fit("events.csv")
>>> model.recommend(["ann", "bob"], k=10)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinrec.data.interactions import Interactions
    from twinrec.data.reading import read
    from twinrec.data.splits import split
    from twinrec.data.synthetic import demo_log
    from twinrec.errors import IgnoredItems, TwinrecError
    from twinrec.experiments.comparing import compare
    from twinrec.experiments.reporting import report
    from twinrec.experiments.reproducing import reproduce, studies
    from twinrec.experiments.tuning import tune
    from twinrec.recipes.presets import preset
    from twinrec.recipes.recipe import Recipe
    from twinrec.recommender.model import Recommender, load
    from twinrec.server.running import serve
    from twinrec.training.fitting import fit
    from twinrec.training.updating import update

__all__ = [
    "IgnoredItems",
    "Interactions",
    "Recipe",
    "Recommender",
    "TwinrecError",
    "compare",
    "demo_log",
    "fit",
    "load",
    "preset",
    "read",
    "report",
    "reproduce",
    "serve",
    "split",
    "studies",
    "tune",
    "update",
]

# Imported on first use, so that serving a model never loads PyTorch.
_HOMES = {
    "IgnoredItems": "errors",
    "Interactions": "data.interactions",
    "Recipe": "recipes.recipe",
    "Recommender": "recommender.model",
    "TwinrecError": "errors",
    "compare": "experiments.comparing",
    "demo_log": "data.synthetic",
    "fit": "training.fitting",
    "load": "recommender.model",
    "preset": "recipes.presets",
    "read": "data.reading",
    "report": "experiments.reporting",
    "reproduce": "experiments.reproducing",
    "serve": "server.running",
    "split": "data.splits",
    "studies": "experiments.reproducing",
    "tune": "experiments.tuning",
    "update": "training.updating",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'twinrec' has no attribute {name!r}")
    return getattr(import_module(f"twinrec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
