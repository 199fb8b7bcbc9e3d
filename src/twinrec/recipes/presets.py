"""Each published model, as data."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from twinrec.errors import TwinrecError, require_extra
from twinrec.nn import (
    BPR,
    DMF,
    GCMC,
    GCN,
    L2,
    LRGCCF,
    NGCF,
    AlignUniform,
    Bootstrap,
    Contrast,
    Debiased,
    EdgeDrop,
    Encoder,
    Layer,
    Layered,
    LightGCN,
    Main,
    NodeDrop,
    Noise,
    Objective,
    PinSage,
    Prototypes,
    Softmax,
    Structure,
    SymmetricContrast,
    Twin,
)
from twinrec.recipes.blending import Blend
from twinrec.recipes.closed_form import ALS, GraphFilter, ItemKNN, LowRank, Popularity
from twinrec.recipes.fast_settings import FAST_SETTINGS
from twinrec.recipes.recipe import Auto, Recipe
from twinrec.recipes.schedules import FAST, PAPER, schedule_named
from twinrec.recipes.settings import settings, with_settings

DEFAULT_MODEL, PAPER_MODEL = "auto", "twincl"


@dataclass(frozen=True)
class Preset:
    description: str
    published: Recipe


def _model(about: str, encoder: Encoder, *objectives: Objective, dim: int = 64) -> Preset:
    """With the L2 term that its kind of loss has: BPR's takes in the drawn negative."""
    l2 = L2(negatives=isinstance(objectives[0], BPR), weight=1e-4)
    has_l2 = isinstance(objectives[-1], L2)
    return Preset(about, Recipe(encoder, objectives if has_l2 else (*objectives, l2), dim=dim))


def _with_gcl_and_dcl(name: str, encoder: Encoder) -> Preset:
    """β · GCL + (1 − β) · DCL. An encoder that does not propagate borrows LightGCN for GCL."""
    propagates = isinstance(encoder, Layered) and encoder.layers
    view = EdgeDrop(0.3, each_step=True, encoder=None if propagates else _GCL_ENCODERS["lightgcn"])
    gcl = SymmetricContrast(view, temperature=0.8, nodes="users", weight=_BETA)
    about = f"{name} with graph contrast and the debiased loss (Liu et al., 2021)"
    return _model(about, encoder, Debiased(weight=1 - _BETA), gcl, dim=128)


_BETA = 0.1
_GCL_ENCODERS: dict[str, Encoder] = {
    "mf": LightGCN(0),
    "dmf": DMF(),
    "gcn": GCN(2, dropout=0.2),
    "gcmc": GCMC(dropout=0.2),
    "pinsage": PinSage(2, dropout=0.2),
    "ngcf": NGCF(2, dropout=0.2),
    "lrgccf": LRGCCF(2, dropout=0.2),
    "lightgcn": LightGCN(2, dropout=0.2),
    "lightgcn-single": LightGCN(2, first_layer=-1, dropout=0.2),
}
_GCL_BASELINES = {
    "dmf": "Two MLP towers over the matrix's rows and columns (Xue et al., 2017)",
    "gcn": "Graph convolutions with self-loops (Kipf and Welling, 2017)",
    "gcmc": "One graph convolution and a dense layer (van den Berg et al., 2017)",
    "pinsage": "Convolutions that join a node with its neighbours (Ying et al., 2018)",
    "ngcf": "Convolutions with products of neighbours (Wang et al., 2019)",
    "lrgccf": "Linear residual propagation (Chen et al., 2020)",
    "lightgcn-single": "LightGCN's last layer alone (He et al., 2020)",
}
_FROM_0, _FROM_1 = LightGCN(), LightGCN(first_layer=1)
_TWIN = Contrast(Main(), Twin(0.9), weight=0.5)
_EDGES = Contrast(EdgeDrop(0.1), weight=0.1)
_NOISE = Contrast(Noise(0.1), weight=0.5)

# Where auto's search starts, and what it trains when there is none.
_AUTO = Recipe(
    LightGCN(2, first_layer=1),
    (Softmax(0.115), AlignUniform(weight=0), Contrast(Main(), Twin(0.2), weight=0)),
    (
        ItemKNN(source=0.7, user=1, target=0.3, weight=0.25),
        LowRank(64, iterations=3, popularity=0.1, length=-1, weight=0.15),
        Popularity(weight=0.1),
    ),
    blend=Blend(popularity=0.08, length=-0.5, trend=1, crowding=-0.3),
    auto=Auto(),
    validation_size=0.2,
)

PRESETS = {
    "auto": Preset("Vectors blended with co-occurrence, all chosen on validation data", _AUTO),
    "twincl": _model(
        "LightGCN with alignment, uniformity and a momentum twin (Liu et al., 2024)",
        _FROM_1,
        AlignUniform(),
        _TWIN,
        L2(negatives=False, weight=0),
    ),
    "twincl-bpr": _model("twincl with BPR for alignment and uniformity", _FROM_1, BPR(), _TWIN),
    "mf": _model("Matrix factorisation with BPR (Rendle et al., 2009)", LightGCN(0), BPR()),
    "lightgcn": _model("The mean of rounds of propagation (He et al., 2020)", _FROM_0, BPR()),
    "buir": _model(
        "A predictor of a slow twin, with no negatives (Lee et al., 2021)",
        LightGCN(2),
        Bootstrap(EdgeDrop(0.2, each_step=True, random_rate=True)),
    ),
    "directau": _model(
        "LightGCN with alignment and uniformity (Wang et al., 2022)", _FROM_0, AlignUniform(2)
    ),
    "ncl": _model(
        "Contrast with a node's neighbourhood and its cluster (Lin et al., 2022)",
        _FROM_0,
        BPR(),
        Structure(weight=1e-6),
        Prototypes(weight=1e-7),
    ),
    "sgl": _model(
        "Contrast between graphs with dropped edges (Wu et al., 2021)", _FROM_0, BPR(), _EDGES
    ),
    "sgl-nd": _model(
        "sgl with dropped nodes", _FROM_0, BPR(), replace(_EDGES, anchor=NodeDrop(0.1))
    ),
    "sgl-rw": _model(
        "sgl with a random walk: edges dropped afresh in each layer",
        _FROM_0,
        BPR(),
        replace(_EDGES, anchor=EdgeDrop(0.1, each_layer=True)),
    ),
    "sgl-au": _model("sgl with alignment and uniformity for BPR", _FROM_0, AlignUniform(), _EDGES),
    "simgcl": _model("Contrast between two noisy passes (Yu et al., 2022)", _FROM_1, BPR(), _NOISE),
    "simgcl-au": _model(
        "simgcl with alignment and uniformity for BPR", _FROM_1, AlignUniform(), _NOISE
    ),
    "xsimgcl": _model(
        "Contrast between the layers of one noisy pass (Yu et al., 2023)",
        replace(_FROM_1, noise=0.2),
        BPR(),
        Contrast(Main(), Layer(1), temperature=0.15, weight=0.2),
    ),
    "softmax": _model("One layer of LightGCN with an in-batch softmax", LightGCN(1), Softmax()),
    **{
        name: _model(about, _GCL_ENCODERS[name], BPR(), dim=128)
        for name, about in _GCL_BASELINES.items()
    },
    **{f"{name}++": _with_gcl_and_dcl(name, encoder) for name, encoder in _GCL_ENCODERS.items()},
    "itemknn": Preset(
        "Each item's nearest items by co-occurrence (Deshpande and Karypis, 2004)",
        Recipe(closed_forms=(ItemKNN(source=0.7, user=0.5, target=0.2),)),
    ),
    "gfcf": Preset(
        "A linear graph filter and an ideal low pass (Shen et al., 2021)",
        Recipe(closed_forms=(GraphFilter(), LowRank(weight=0.3))),
    ),
    "chebycf": Preset(
        "A Chebyshev graph filter and an ideal low pass (Kim et al., 2025)",
        Recipe(closed_forms=(GraphFilter(8, 1.5, 0.4), LowRank(512, 0.4, weight=0.2))),
    ),
    "popular": Preset(
        "The items with the most users, for everyone: the baseline",
        Recipe(closed_forms=(Popularity(),)),
    ),
}
if find_spec("implicit"):
    PRESETS["als"] = Preset("implicit's alternating least squares", Recipe(closed_forms=(ALS(),)))


def preset(name: str = DEFAULT_MODEL, schedule: str = FAST.name) -> Recipe:
    """A published model's recipe, on the fast or the paper schedule."""
    if name == "als":
        require_extra("als", "als", "implicit")
    if not isinstance(name, str) or name not in PRESETS:
        raise TwinrecError(f"there is no model {name!r}; choose one of {', '.join(PRESETS)}")
    recipe = replace(PRESETS[name].published, name=name, schedule=schedule_named(schedule))
    changes = FAST_SETTINGS.get(name, {}) if recipe.schedule == FAST else {}
    return replace(with_settings(recipe, changes), auto=recipe.auto)


def preset_settings(name: str) -> list[dict[str, Any]]:
    """Each setting of a preset, with its value on both schedules and its meaning."""
    both = zip(settings(preset(name)), settings(preset(name, PAPER.name)), strict=True)
    return [
        {"name": fast.key, "fast": fast.value, "paper": paper.value, "meaning": fast.meaning}
        for fast, paper in both
        if PRESETS[name].published.encoder or fast.route[0] not in ("schedule", "epochs")
    ]
