"""Each published model, as data."""

from dataclasses import dataclass, field, replace
from typing import Any

from twinrec.errors import TwinrecError
from twinrec.nn.encoders import LightGCN
from twinrec.nn.losses import BPR, L2, AlignUniform, Contrast
from twinrec.nn.views import Main, Twin
from twinrec.recipes.closed_form import Popularity
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.schedules import FAST, PAPER, schedule_named
from twinrec.recipes.settings import settings, with_settings

DEFAULT_MODEL = "twincl"


@dataclass(frozen=True)
class Preset:
    description: str
    published: Recipe
    fast: dict[str, Any] = field(default_factory=dict)  # What the fast schedule needs changed.


PRESETS = {
    "twincl": Preset(
        "LightGCN with alignment, uniformity and a momentum twin (Liu et al., 2024)",
        Recipe(
            LightGCN(first_layer=1),
            (
                AlignUniform(),
                Contrast(Main(), Twin(0.9), weight=0.5),
                L2(negatives=False, weight=0),
            ),
        ),
        fast={"momentum": 0.2},
    ),
    "lightgcn": Preset(
        "The mean of a few rounds of propagation, with BPR (He et al., 2020)",
        Recipe(LightGCN(), (BPR(), L2(weight=1e-4))),
    ),
    "mf": Preset(
        "Matrix factorisation with BPR (Rendle et al., 2009)",
        Recipe(LightGCN(layers=0), (BPR(), L2(weight=1e-4))),
    ),
    "popular": Preset(
        "The items with the most users, for everyone: the baseline",
        Recipe(closed_forms=(Popularity(),)),
    ),
}


def preset(name: str = DEFAULT_MODEL, schedule: str = FAST.name) -> Recipe:
    """A published model's recipe, on the fast or the paper schedule."""
    if not isinstance(name, str) or name not in PRESETS:
        raise TwinrecError(f"there is no model {name!r}; choose one of {', '.join(PRESETS)}")
    recipe = replace(PRESETS[name].published, name=name, schedule=schedule_named(schedule))
    return with_settings(recipe, PRESETS[name].fast) if recipe.schedule == FAST else recipe


def preset_settings(name: str) -> list[dict[str, Any]]:
    """Each setting of a preset, with its value on both schedules and its meaning."""
    both = zip(settings(preset(name)), settings(preset(name, PAPER.name)), strict=True)
    return [
        {"name": fast.key, "fast": fast.value, "paper": paper.value, "meaning": fast.meaning}
        for fast, paper in both
    ]
