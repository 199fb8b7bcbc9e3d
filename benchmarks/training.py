"""Whole `twinrec train` commands on Yelp2018, in textbook steps."""

import json
from pathlib import Path
from statistics import mean

from harness import Figure, command, in_a_new_process, median_seconds

CONFIG = Path(__file__).parents[1] / "configs/twincl-yelp2018.toml"
PAPER = ("--model", "twincl", "--schedule", "paper")
MOST_GIGABYTES = 0.9


def time_textbook_step():
    import textbook
    import torch

    import twinrec

    data = twinrec.read("yelp2018")
    users = torch.as_tensor(data.pair_users()).long()
    items = torch.as_tensor(data.matrix.indices).long() + len(data.user_ids)
    model = textbook.TwinCL(data.matrix, 0.01 * torch.randn(sum(data.matrix.shape), 64))

    def step():
        batch = torch.randint(len(users), (2048,))
        model.step(users[batch], items[batch])

    return median_seconds(step, repeats=7)[0]


def textbook_step():
    return in_a_new_process(time_textbook_step)[0]


def train(folder, *options, data="yelp2018"):
    """Train on the CPU, and only then read the test file."""
    outcome = command("train", data, "--out", folder / "model", "--device", "cpu", *options)
    return outcome, json.loads(command("evaluate", folder / "model", data, "--json").output)


def _report(name, runs, step, steps=None, recall=None, ndcg=None):
    seconds = mean(outcome.seconds for outcome, _ in runs)
    detail = f"{seconds:.1f} s; a step is {step:.2f} s"
    yield Figure(f"{name}: textbook steps", seconds / step, at_most=steps, detail=detail)
    peak = max(outcome.gigabytes for outcome, _ in runs)
    yield Figure(f"{name}: peak GB", peak, at_most=MOST_GIGABYTES)
    for metric, floor in ("recall@20", recall), ("ndcg@20", ndcg):
        values = [metrics[metric] for _, metrics in runs]
        each = ", ".join(f"{value:.4f}" for value in values) if len(runs) > 1 else ""
        yield Figure(f"{name}: {metric}", mean(values), at_least=floor, detail=each)


def figures(folder):
    step = textbook_step()
    yield from _report("Paper schedule, 2 epochs", [train(folder, *PAPER, "--epochs", 2)], step, 48)
    runs = [train(folder, "--config", CONFIG, "--seed", seed) for seed in range(3)]
    yield from _report("The config, 3 seeds", runs, textbook_step(), 40, 0.0729, 0.0605)
    runs = [train(folder, "--model", "twincl")]
    yield from _report("Finding its own length", runs, textbook_step(), 70, 0.0720)


def paper_figures(folder):
    runs = [train(folder, *PAPER, "--epochs", 20)]
    yield from _report("Paper schedule, 20 epochs", runs, textbook_step(), None, 0.0732, 0.0608)
