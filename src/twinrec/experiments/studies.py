"""Every table and figure of both papers, as data: the runs, and how to show them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from twinrec.experiments import exhibits
from twinrec.experiments.exhibits import Exhibit, beside_published, sweep
from twinrec.experiments.variants import Variant


@dataclass(frozen=True)
class Study:
    title: str
    claim: str  # The paper's finding, in our words.
    variants: tuple[Variant, ...]
    exhibits: tuple[Exhibit, ...]
    minutes: float  # Measured on one core, for a log of `TIMED_PAIRS`.

    @property
    def is_of_accuracy(self) -> bool:
        return self.exhibits[0] in (_AT_20, _AT_EACH)


TIMED_PAIRS = 1_237_259


def _presets(names: str, **defaults: Any) -> tuple[Variant, ...]:
    return tuple(Variant(name, name, defaults=defaults) for name in names.split())


def _swept(
    model: str, name: str, key: str, values: Iterable[float], **defaults: Any
) -> tuple[Variant, ...]:
    return tuple(Variant(f"{name}={value:g}", model, {key: value}, defaults) for value in values)


_BASELINES = _presets("mf lightgcn buir directau ncl sgl simgcl twincl")
_AT_20 = beside_published()
_AT_EACH = beside_published(*(f"{name}@{k}" for name in ("recall", "ndcg") for k in (10, 20, 50)))
_SINGLE, _SINGLE_PLUS = "lightgcn-single", "lightgcn-single++"
_AT_GCL_SIZES = {
    "mf": Variant("mf-128", "mf", defaults={"dim": 128}),
    "lightgcn": Variant(
        "lightgcn-128", "lightgcn", defaults={"dim": 128, "layers": 2, "dropout": 0.2}
    ),
}
_ENCODERS = ("mf", "dmf", "gcn", "gcmc", "pinsage", "ngcf", "lrgccf", "lightgcn", _SINGLE)
_NO_GCL = {"symmetric_contrast.weight": 0, "debiased.weight": 1}
_BPR_GCL = Variant("bpr+gcl", _SINGLE, {"dropout": 0, "bpr.weight": 0.9}, contrast_of=_SINGLE_PLUS)

STUDIES = {
    "twincl-table2": Study(
        "TwinCL, table 2: overall accuracy",
        "TwinCL is best on every metric, and DirectAU and the contrastive models beat LightGCN.",
        _BASELINES,
        (_AT_EACH,),
        35,
    ),
    "twincl-table3": Study(
        "TwinCL, table 3: variants",
        "Alignment and uniformity beat BPR under each contrast, and TwinCL is best.",
        _presets("sgl sgl-au simgcl simgcl-au twincl-bpr twincl"),
        (_AT_20,),
        19,
    ),
    "twincl-table4": Study(
        "TwinCL, table 4: time for an epoch",
        "An epoch of TwinCL is quicker than one of SGL or SimGCL, and NCL's is the quickest.",
        _presets("ncl sgl simgcl twincl", schedule="paper", epochs=1),
        (exhibits.epoch_times,),
        6,
    ),
    "twincl-figure2": Study(
        "TwinCL, figure 2: learning curves",
        "TwinCL and SimGCL converge in the fewest epochs, then SGL, then NCL.",
        _BASELINES,
        (exhibits.learning_curves,),
        35,
    ),
    "twincl-figure3": Study(
        "TwinCL, figure 3: alignment against uniformity",
        "TwinCL has a lower alignment loss than SGL and SimGCL, and its uniformity loss stays low.",
        _BASELINES,
        (exhibits.alignment_against_uniformity,),
        35,
    ),
    "twincl-figure4": Study(
        "TwinCL, figure 4: popularity groups",
        "TwinCL gains on the less popular items, and LightGCN leads on the most popular.",
        _presets("lightgcn ncl sgl simgcl twincl"),
        (exhibits.popularity_groups,),
        22,
    ),
    "twincl-figure5": Study(
        "TwinCL, figure 5: the twins",
        "The twins' cosine rises and levels off. Their distance falls for an epoch, then rises.",
        _presets("twincl", schedule="paper", epochs=4),
        (exhibits.twins,),
        3,
    ),
    "twincl-figure6": Study(
        "TwinCL, figure 6: the contrast's weight",
        "Accuracy is sensitive to λ, and the best on Yelp2018 is 0.5.",
        _swept("twincl", "lambda", "contrast.weight", (0.05, 0.1, 0.2, 0.5, 1, 3)),
        (_AT_20, sweep("λ")),
        4,
    ),
    "twincl-figure7": Study(
        "TwinCL, figure 7: the twin's momentum",
        "β matters little from 0.8 to 0.99, and 0.9 is a good choice.",
        # β is a share of each step, so it means something else over the fast schedule's few.
        _swept("twincl", "beta", "momentum", (0, 0.5, 0.8, 0.9, 0.99), schedule="paper", epochs=2),
        (_AT_20, sweep("β")),
        10,
    ),
    "twincl-figure8": Study(
        "TwinCL, figure 8: the uniformity's weight",
        "Accuracy is less sensitive to γ than to λ, and the choice for Yelp2018 is 1.",
        _swept("twincl", "gamma", "uniformity", (0.2, 0.5, 1, 2, 5)),
        (_AT_20, sweep("γ")),
        3,
    ),
    "gcl-table2": Study(
        "GCL+DCL, table 2: nine encoders",
        "Each encoder is better with GCL and DCL than with BPR, and the simplest gain most.",
        tuple(
            variant
            for name in _ENCODERS
            for variant in (_AT_GCL_SIZES.get(name, Variant.of(name)), Variant.of(f"{name}++"))
        ),
        (_AT_20,),
        51,
    ),
    "gcl-figure3": Study(
        "GCL+DCL, figure 3: ablations",
        "Graph contrast beats message dropout and plain BPR. CL beats BPR, and DCL beats CL.",
        (
            Variant("bpr", _SINGLE, {"dropout": 0}),
            Variant("bpr+drop", _SINGLE),
            _BPR_GCL,
            Variant("cl", _SINGLE_PLUS, _NO_GCL | {"prior": 0}),
            Variant("dcl", _SINGLE_PLUS, _NO_GCL),
        ),
        (
            _AT_20,
            exhibits.ablations(
                {
                    "The perturbation": ("bpr", "bpr+drop", "bpr+gcl"),
                    "The loss": ("bpr", "cl", "dcl"),
                }
            ),
        ),
        10,
    ),
    "gcl-figure4": Study(
        "GCL+DCL, figure 4: learning curves",
        "Graph contrast makes LightGCN-single converge sooner, and DCL sooner again.",
        (Variant.of(_SINGLE), _BPR_GCL, Variant.of(_SINGLE_PLUS)),
        (exhibits.learning_curves,),
        8,
    ),
    "gcl-figure5": Study(
        "GCL+DCL, figure 5: the chance of a false negative",
        "Accuracy rises with τ⁺ and then drops, and the best on Yelp2018 is 0.001.",
        _swept(_SINGLE_PLUS, "prior", "prior", (0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1)),
        (_AT_20, sweep("τ⁺")),
        8,
    ),
    "gcl-figure6": Study(
        "GCL+DCL, figure 6: the chance that an edge is dropped",
        "Accuracy varies little from 0.1 to 0.9, and falls at 1, where the contrast is gone.",
        _swept(_SINGLE_PLUS, "drop", "rate", (tenths / 10 for tenths in range(1, 11))),
        (_AT_20, sweep("the chance to drop an edge")),
        11,
    ),
}
LABELS = [variant.label for study in STUDIES.values() for variant in study.variants]
