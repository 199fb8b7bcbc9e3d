"""Every preset on Yelp2018: its paper-schedule step beside a textbook one, and its accuracy."""

import csv
from pathlib import Path

from harness import Figure, command, in_a_new_process, median_seconds
from training import textbook_step

ROOT = Path(__file__).parents[1]
SETTINGS = ("--settings", ROOT / "configs/studies/yelp2018.toml")
_TABLES = ("twincl-table2", "twincl-table3", "gcl-table2")
_IN_NEITHER_TABLE = "sgl-nd,sgl-rw,xsimgcl,softmax"
_WITH_MATRICES = ("dmf", "gcn", "gcmc", "pinsage", "ngcf")


def preset_names():
    from twinrec.recipes.presets import PRESETS

    others = {name: each for name, each in PRESETS.items() if name not in ("auto", "twincl")}
    return [name for name, each in others.items() if each.published.encoder]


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


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def accuracy_figures(_):
    """Goes on from the finished runs in build/, whose times are those of the day that they ran."""
    studies, others = ROOT / "build/studies", ROOT / "build/others"
    command("reproduce", *_TABLES, "--data", "yelp2018", *SETTINGS, "--out", studies)
    models = "--models", _IN_NEITHER_TABLE
    command("compare", "yelp2018", "--test", "yelp2018", *models, *SETTINGS, "--out", others)
    published = rows_of(ROOT / "src/twinrec/experiments/published.csv")
    floors = {
        row["model"]: row["recall@20"]
        for row in published
        if row["data"] == "yelp2018" and row["recall@20"]
    }
    folders = *(studies / name for name in _TABLES), others
    runs = {row["model"]: row for folder in folders for row in rows_of(folder / "results.csv")}
    step = textbook_step()
    for name, run in runs.items():
        floor = round(0.97 * float(floors[name]), 5) if name in floors else None
        yield Figure(f"{name}: recall@20", float(run["recall@20"]), floor)
        detail = f"{run['epochs']} epochs, {float(run['seconds']):.0f} s"
        yield Figure(f"{name}: textbook steps", float(run["seconds"]) / step, None, 300, detail)


def compare_figures(folder):
    models = "--models", "lightgcn,simgcl,twincl"
    whole = command("compare", "yelp2018", "--test", "yelp2018", *models, "--out", folder).seconds
    rest = whole - sum(float(row["seconds"]) for row in rows_of(folder / "results.csv"))
    step = textbook_step()
    yield Figure("Comparing three: textbook steps", whole / step, None, 300, f"{whole:.0f} s")
    yield Figure("Of those, all but training", rest / step, None, 30, f"{rest:.0f} s")
