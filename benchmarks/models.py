"""Every preset on Yelp2018: its paper-schedule step beside a textbook one, and its accuracy."""

import hashlib
import json
from pathlib import Path

from harness import Figure, command, in_a_new_process, median_seconds
from training import textbook_step

RESULTS = Path(__file__).parents[1] / "build/accuracy"  # Finished runs, and checkpoints.
GCL_SIZES = ("--dim", 128, "--set", "layers=2", "--set", "dropout=0.2")

# The options of `twinrec train yelp2018`, and the paper's Recall@20 and NDCG@20.
RUNS = {}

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
