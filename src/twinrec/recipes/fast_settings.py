"""What each preset changes on the fast schedule, as chosen on validation data."""

from typing import Any


def _fast(steps: int, rate: float, l2: float, **others: Any) -> dict[str, Any]:
    return {"steps_per_epoch": steps, "learning_rate": rate, "l2.weight": l2} | others


# A loss on cosines of smoothed vectors has a few very steep directions, and momentum rings in them.
_CALM: dict[str, Any] = {"beta1": 0.4, "beta2": 0.7, "patience": 48}
_COSTLY = _CALM | {"patience": 24}  # Patience bounds the search, and these have slow steps.
_SGL = _fast(16, 0.06, 2e-3, beta1=0.5, each_step=True, patience=80)

FAST_SETTINGS: dict[str, dict[str, Any]] = {
    "auto": {"steps_per_epoch": 32, "step_size": 4096, "learning_rate": 0.045, "denoise": 0.5},
    "twincl": {"momentum": 0.2, "denoise": 0.5},
    "twincl-bpr": _fast(64, 0.06, 1e-3, momentum=0.2, beta1=0.5, beta2=0.8),
    "mf": _fast(16, 0.05, 5e-3),
    "lightgcn": _fast(16, 0.1, 2e-4, **_CALM) | {"patience": 80},
    "buir": _fast(16, 0.05, 5e-3, momentum=0.9, weight_rate=0.03),
    "directau": _fast(32, 0.04, 0, uniformity=1, **_CALM),
    "ncl": _fast(12, 0.08, 3e-4, beta1=0.5, beta2=0.8, sampled=True, clusters=200, patience=48)
    | {"structure.weight": 3e-6},
    "sgl": _SGL,
    "sgl-nd": _SGL | {"rate": 0.05},  # An edge has two ends, so as many edges go.
    "sgl-rw": _SGL,
    "sgl-au": _fast(24, 0.04, 0, **_CALM),
    "simgcl": _fast(32, 0.05, 1.5e-3, beta1=0.5, beta2=0.8, patience=64),
    "simgcl-au": _fast(32, 0.04, 0, **_CALM),
    "xsimgcl": _fast(32, 0.04, 1e-4),
    "softmax": _fast(64, 0.05, 0),
    "dmf": _fast(16, 0.003, 1e-2, init_scale=0.02, weight_rate=0.002, patience=64),
    "gcn": _fast(16, 0.04, 1e-3, weight_rate=0.003, patience=64),
    "gcmc": _fast(16, 0.04, 1e-3, weight_rate=0.003, patience=64),
    "pinsage": _fast(12, 0.03, 0, weight_rate=0.003, patience=64),
    "ngcf": _fast(12, 0.04, 0.04, weight_rate=7e-4, init_scale=0.01, **_CALM),
    "lrgccf": _fast(8, 0.03, 0.02, **_CALM),
    "lightgcn-single": _fast(8, 0.2, 1e-4, **_CALM),
    "mf++": _fast(24, 0.03, 0, **_CALM),
    "dmf++": _fast(16, 0.01, 0, init_scale=0.02, unit_inputs=True, **_COSTLY),
    "gcn++": _fast(24, 0.02, 0, **_CALM),
    "gcmc++": _fast(24, 0.02, 0, **_CALM),
    "pinsage++": _fast(16, 0.03, 0, weight_rate=5e-4, **_COSTLY),
    "ngcf++": _fast(16, 0.04, 0, init_scale=0.015, **_COSTLY),
    "lrgccf++": _fast(16, 0.03, 0, **_COSTLY) | {"debiased.temperature": 0.07},
    "lightgcn++": _fast(24, 0.03, 0, **_CALM),
    "lightgcn-single++": _fast(32, 0.012, 0, **_CALM),
}
