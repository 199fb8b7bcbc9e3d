"""Every preset on Yelp2018: its paper-schedule step beside a textbook one, and its accuracy."""

import hashlib
import json
from pathlib import Path

from harness import Figure, in_a_new_process, median_seconds
from training import textbook_step, train

RESULTS = Path(__file__).parents[1] / "build/accuracy"  # A file for each finished run.
GCL_SIZES = {
    "mf": ("--dim", 128),
    "lightgcn": ("--dim", 128, "--set", "layers=2", "--set", "dropout=0.2"),
}

# The epochs, or None for a length found on validation data, and the paper's Recall@20 and NDCG@20.
RUNS = {
    "mf": (30, 0.0498, 0.0401),
    "lightgcn": (40, 0.0639, 0.0525),
    "buir": (24, 0.0497, 0.0404),
    "directau": (8, 0.0692, 0.0573),
    "ncl": (20, 0.0673, 0.0553),
    "sgl": (18, 0.0677, 0.0555),
    "sgl-nd": (10, None, None),
    "sgl-rw": (10, None, None),
    "sgl-au": (8, 0.0701, 0.0582),
    "simgcl": (10, 0.0719, 0.0593),
    "simgcl-au": (8, 0.0723, 0.0599),
    "twincl-bpr": (8, 0.0724, 0.0603),
    "xsimgcl": (8, None, None),
    "softmax": (8, None, None),
    "mf at GCL+DCL's sizes": (16, 0.0445, 0.0361),
    "dmf": (8, 0.0419, 0.0347),
    "gcn": (12, 0.0457, 0.0371),
    "gcmc": (16, 0.0498, 0.0411),
    "pinsage": (18, 0.0458, 0.0369),
    "ngcf": (40, 0.0584, 0.0489),
    "lrgccf": (35, 0.0602, 0.0493),
    "lightgcn at GCL+DCL's sizes": (24, 0.0630, 0.0519),
    "lightgcn-single": (None, 0.0633, 0.0506),
    "mf++": (4, 0.0502, 0.0403),
    "dmf++": (5, 0.0615, 0.0507),
    "gcn++": (6, 0.0649, 0.0533),
    "gcmc++": (6, 0.0622, 0.0504),
    "pinsage++": (10, 0.0479, 0.0392),
    "ngcf++": (10, 0.0646, 0.0532),
    "lrgccf++": (6, 0.0711, 0.0558),
    "lightgcn++": (4, 0.0684, 0.0564),
    "lightgcn-single++": (4, 0.0690, 0.0560),
}

_WITH_MATRICES = ("dmf", "gcn", "gcmc", "pinsage", "ngcf")


def preset_names():
    from twinrec.recipes.presets import PRESETS

    return [name for name, each in PRESETS.items() if each.published.encoder and name != "twincl"]


def time_steps(name):
    """Seconds for our step and the textbook's. Both draw their negatives and drop their edges."""
    import textbook_models
    import torch

    import twinrec
    from twinrec.training.allocator import reusing_memory
    from twinrec.training.hardware import Hardware
    from twinrec.training.loop import Trainer

    data = twinrec.read("yelp2018")
    trainer = Trainer(twinrec.preset(name, "paper"), data.matrix, Hardware.choose("cpu"))
    model = textbook_models.Model(name, data.matrix, trainer.network.table)
    users = torch.as_tensor(data.pair_users()).long()
    items = torch.as_tensor(data.matrix.indices).long() + len(data.user_ids)

    def textbook():
        batch = torch.randint(len(users), (2048,))
        model.step(users[batch], items[batch])

    (theirs,) = median_seconds(textbook, repeats=3)
    steps = trainer.run(1, decay=False)
    with reusing_memory():
        (ours,) = median_seconds(lambda: next(steps), repeats=15)
    return ours, theirs


def step_figures(_):
    for name in in_a_new_process(preset_names)[0]:
        (ours, theirs), _ = in_a_new_process(time_steps, name)
        detail = f"{1000 * ours:.0f} ms against {1000 * theirs:.0f} ms"
        if name == "mf":
            yield Figure("`mf`: TwinCL textbook steps", ours / textbook_step(), None, 0.01, detail)
        else:
            floor = 4 if name.startswith(("ncl", *_WITH_MATRICES)) else 15
            floor = None if name == "mf++" else floor
            yield Figure(f"`{name}`: times as fast", theirs / ours, floor, detail=detail)


def recipe_digests():
    from twinrec import preset
    from twinrec.recipes.presets import PRESETS

    return {name: hashlib.sha256(repr(preset(name)).encode()).hexdigest() for name in PRESETS}


def accuracy_figures(folder, names=None):
    """Goes on from the finished runs. One is run again if its options or its preset change."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    digests, step = in_a_new_process(recipe_digests)[0], None
    for name in names or RUNS:
        model, (epochs, recall, ndcg) = name.split()[0], RUNS[name]
        options = ["--model", model, *(("--epochs", epochs) if epochs else ())]
        options += GCL_SIZES[model] if model != name else ()
        key = hashlib.sha256(f"{digests[model]} {options}".encode()).hexdigest()[:12]
        path = RESULTS / f"{model}-{key}.json"
        if not path.exists():
            step = step or textbook_step()
            outcome, metrics = train(folder, *options)
            measured = {"seconds": outcome.seconds, "gigabytes": outcome.gigabytes, "step": step}
            manifest = json.loads((folder / "model/manifest.json").read_text())
            measured["epochs"] = manifest["summary"]["epochs"]
            path.with_suffix(".partial").write_text(json.dumps(metrics | measured))
            path.with_suffix(".partial").replace(path)
        run = json.loads(path.read_text())
        detail = f"NDCG@20 {run['ndcg@20']:.4f}; published {recall} / {ndcg}"
        floor = recall and round(0.97 * recall, 5)
        yield Figure(f"{name}: recall@20", run["recall@20"], floor, detail=detail)
        detail = f"{run['epochs']} epochs, {run['seconds']:.0f} s, {run['gigabytes']:.1f} GB"
        yield Figure(f"{name}: textbook steps", run["seconds"] / run["step"], None, 300, detail)
