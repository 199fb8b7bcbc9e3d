import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import twinrec
from twinrec import TwinrecError
from twinrec.training.loop import Trainer

CHECKPOINT = Path("model/twinrec-store/checkpoint.safetensors")
SMALL = {"model": "twincl", "dim": 8, "device": "cpu", "step_size": 128}  # 29 steps an epoch.


def stop_after(steps, monkeypatch, log, **options):
    """Press Ctrl-C during a step."""
    real_step, count = Trainer.step, iter(range(1, 10**6))

    def step(*arguments):
        if next(count) == steps:
            signal.raise_signal(signal.SIGINT)
        return real_step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", step)
        with pytest.raises(KeyboardInterrupt):
            twinrec.fit(log, out="model", resume=True, **SMALL | options)


def assert_same_model(ours, theirs):
    for side in "users", "items":
        assert np.array_equal(*(getattr(m.ranker.scorers[0], side) for m in (ours, theirs)))
    assert ours.summary["validation"] == theirs.summary["validation"]
    assert ours.summary["auto"] == theirs.summary["auto"]


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ({"epochs": 4}, [58]),  # Two epochs, then two more.
        ({"epochs": 4, "model": "lightgcn"}, [1, 20, 43]),  # To the very last step.
        ({"epochs": 4, "schedule": "paper"}, [3]),
        ({"epochs": 1, "model": "ngcf++"}, [9]),  # Weights, dropout and dropped edges.
        ({"epochs": 2, "model": "sgl", "schedule": "paper"}, [1]),  # An epoch's graphs.
        ({"epochs": 2, "model": "ncl", "from_epoch": 0}, [5]),  # An epoch's centroids.
        ({"epochs": 1, "model": "buir"}, [9]),
        ({}, [26, 10, 30, 15]),  # At a check, between two, and in the final run.
        ({"model": "auto", "step_size": 4096, "budget": "3s"}, [30, 30, 30]),  # Among candidates.
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(planted, monkeypatch, options, stops):
    for steps in stops:
        stop_after(steps, monkeypatch, planted, **options)
    resumed = twinrec.fit(planted, out="model", resume=True, **SMALL | options)
    assert_same_model(resumed, twinrec.fit(planted, **SMALL | options))
    assert not CHECKPOINT.exists()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_resuming_takes_only_the_steps_that_are_left(planted, monkeypatch):
    stop_after(50, monkeypatch, planted, epochs=2)
    real_step, steps = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda *a: steps.append(1) or real_step(*a))
    twinrec.fit(planted, out="model", resume=True, epochs=2, **SMALL)
    assert len(steps) == 2 * 29 - 50


def test_resuming_with_other_data_or_settings_is_refused(planted, monkeypatch):
    stop_after(5, monkeypatch, planted, epochs=4)
    before = CHECKPOINT.read_bytes()
    for log, change, message in [
        (planted[1:], {}, "other data"),
        (planted, {"seed": 1}, "seed 0, and not 1"),
        (planted, {"epochs": 5}, "epochs 4, and not 5"),
        (planted, {"model": "mf"}, "model twincl, and not mf"),
    ]:
        with pytest.raises(TwinrecError, match=message):
            twinrec.fit(log, out="model", resume=True, **SMALL | {"epochs": 4} | change)
    assert CHECKPOINT.read_bytes() == before


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_checkpoint_is_an_error(planted, monkeypatch, damage):
    stop_after(5, monkeypatch, planted, epochs=4)
    CHECKPOINT.write_bytes(damage(CHECKPOINT.read_bytes()))
    with pytest.raises(TwinrecError, match="damaged; leave out --resume"):
        twinrec.fit(planted, out="model", resume=True, epochs=4, **SMALL)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_killed_command_keeps_the_old_model_and_resumes(planted, cli, name):
    planted.write_csv("log.csv")
    twinrec.fit(planted, "popular", out="model")
    command = [
        "train",
        "log.csv",
        "--model",
        "twincl",
        "--out",
        "model",
        "--epochs=25",
        "--dim=8",
        "--device=cpu",
    ]
    command += ["--set", "step_size=128"]
    program = (
        "import twinrec.training.checkpoints as c; c._FIRST_AFTER = 0;"
        "from twinrec.cli.app import main; main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, *command], stderr=subprocess.PIPE
    ) as child:
        while not CHECKPOINT.exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(getattr(signal, name))
        said = child.communicate()[1].decode()
    assert child.returncode != 0
    assert name == "SIGKILL" or ("--resume" in said and "Traceback" not in said)
    assert twinrec.load("model").recipe["name"] == "popular"
    assert cli(*command, "--resume").status == 0
    assert_same_model(twinrec.load("model"), twinrec.fit(planted, epochs=25, **SMALL))
