"""What test_ranks.py runs on two ranks. The argument names one of its functions."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

import twinrec
from twinrec.nn.ranks import Ranks
from twinrec.recipes.presets import PRESETS, preset
from twinrec.recipes.settings import with_settings
from twinrec.training import checkpoints
from twinrec.training.hardware import Hardware
from twinrec.training.loop import Trainer
from twinrec.training.sharding import require_shardable

CPU, RANKS = torch.device("cpu"), Ranks.of_torchrun()
RANDOM = np.random.default_rng(0)
MATRIX = sparse.csr_array(
    (RANDOM.random((40, 24)) < 0.3) * RANDOM.uniform(1, 3, (40, 24)), dtype="f"
)
TABLE = RANDOM.normal(size=(64, 8)).astype(np.float32)
SHARDS = np.arange(15), np.arange(15, 40)


def step(recipe, users, shards, hardware):
    """The gradient at each node, and the vectors. A shard's pairs are whole blocks of 16."""
    own = np.append(users, np.arange(40, 64))
    trainer = Trainer(recipe, MATRIX[users], hardware)
    trainer.start_from({"table": TABLE[own]})
    trainer._share = len(shards) / len(SHARDS)
    pairs = [
        np.stack([shard[rows], items + 40], 1)[:64]
        for shard in shards
        for rows, items in [MATRIX[shard].nonzero()]
    ]
    found = {}
    trainer.adam.step = lambda tensors, _: found.update({k: v.grad for k, v in tensors.items()})
    loss = trainer.step(torch.tensor(trainer.nodes[own.searchsorted(np.concatenate(pairs))]))
    return found[""].numpy()[trainer.nodes], loss, trainer.vectors(final=True), own


def error(ours, theirs):
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def gradients():
    """The first rank writes what it finds to found.json."""
    found = {"gradient": {}, "delivered": {}, "same_items": {}}
    users, hardware = SHARDS[RANKS.rank], Hardware(CPU, ranks=RANKS)
    for name in "twincl", "directau", "softmax", "twincl-l2", "twincl-deep":
        changes = {"l2": {"l2.weight": 0.1}, "deep": {"layers": 5}}.get(name.partition("-")[2], {})
        recipe = with_settings(
            preset(name.partition("-")[0]), changes | {"dim": 8, "block_size": 16}
        )
        gradient, loss, vectors, own = step(recipe, users, [users], hardware)
        expected, whole_loss, whole, _ = step(recipe, np.arange(40), SHARDS, Hardware(CPU))
        errors = error(gradient, expected[own]), error(loss, whole_loss)
        found["gradient"][name] = max(RANKS.each(max(errors)))
        errors = error(vectors.users, whole.users[users]), error(vectors.items, whole.items)
        found["delivered"][name] = max(RANKS.each(max(errors)))

    for name in PRESETS:
        try:
            require_shardable(recipe := preset(name), {})
        except ValueError:
            continue
        recipe = with_settings(recipe, {"dim": 8, "block_size": 16, "step_size": 100})
        trainer = Trainer(recipe, MATRIX[users], Hardware.choose("cpu", ranks=RANKS))
        for _ in trainer.run(2, decay=True):
            pass
        found["same_items"][name] = np.array_equal(*RANKS.each(trainer.learnt()["table"][-24:]))
    if RANKS.rank == 0:
        Path("found.json").write_text(json.dumps(found))


def train(out, watch=None):
    options = {"dim": 8, "epochs": 2, "step_size": 256, "device": "cpu"}
    twinrec.fit("log.csv", out=out, resume=True, distributed=True, watch=watch, **options)


def killed():
    """Every step has a checkpoint. Rank 1 dies in writing the 21st, which rank 0 finishes."""
    checkpoints._FIRST_AFTER, checkpoints._TIME_SHARE = 0, 1e9
    save = checkpoints.Checkpoints._save

    def save_or_die(self, folder, trainer, phase):
        if RANKS.rank and trainer.done == 21:
            while not (folder.store / "mark").exists():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)
        save(self, folder, trainer, phase)
        if trainer.done == 21:
            (folder.store / "mark").touch()

    checkpoints.Checkpoints._save = save_or_die
    train("model")


def resumed():
    steps = []
    train("model", lambda trainer: steps.append(trainer.done))
    print(f"first step: {steps[0]}")
    train("unbroken")


def useless_test_log():
    steps = []
    try:
        twinrec.fit("log.csv", test="log.csv", distributed=True, device="cpu", watch=steps.append)
    except twinrec.TwinrecError as refusal:
        Path(f"refusal{RANKS.rank}").write_text(f"after {len(steps)} steps: {refusal}")


if __name__ == "__main__":
    with RANKS.joined(CPU):
        globals()[sys.argv[1]]()
