"""On one card: the sparse product's candidates, the paper's step, and the config's whole run."""

import sys
from functools import partial

from harness import Figure, in_a_new_process, median_seconds
from training import CONFIG

_CALLS = 20


def seconds_of(call, device):
    import torch

    def calls():
        for _ in range(_CALLS):
            call()
        if device != "cpu":
            torch.cuda.synchronize()

    return median_seconds(calls, repeats=3)[0] / _CALLS


def time_products(device="cuda"):
    """Three layers in each way. One that this device lacks gives its error in place of a time."""
    import textbook
    import torch

    import twinrec
    from twinrec.nn import Graph

    matrix = twinrec.read("yelp2018").matrix
    coo = textbook.normalised_adjacency(matrix).to(device)
    found = {}
    for dtype in torch.float32, torch.bfloat16:
        table = torch.randn(sum(matrix.shape), 64, device=device).to(dtype)
        ours = partial(Graph(matrix, torch.device(device), dtype)._mean_of_powers, table, 1, 3)
        ways = {
            "embedding_bag, as trained": lambda call=ours: call,
            "embedding_bag, compiled": partial(torch.compile, ours),
            "embedding_bag, in a CUDA graph": partial(_captured, ours),
            "COO": partial(_three_layers, coo.to(dtype), table),
            "CSR": partial(_three_layers, coo.to_sparse_csr().to(dtype), table),
        }
        for name, make in ways.items():
            try:
                found[f"{name}, {dtype}"] = seconds_of(make(), device)
            except Exception as error:
                found[f"{name}, {dtype}"] = str(error).splitlines()[0]
    return found


def _three_layers(adjacency, table):
    return lambda: adjacency @ (table + adjacency @ (table + adjacency @ table))


def _captured(call):
    import torch

    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return graph.replay


def time_steps(device="cuda"):
    import textbook
    import torch

    import twinrec
    from twinrec.training.hardware import Hardware
    from twinrec.training.loop import Trainer

    data = twinrec.read("yelp2018")
    trainer = Trainer(twinrec.preset("twincl", "paper"), data.matrix, Hardware.choose(device))
    steps = trainer.run(1, decay=False)
    pairs = torch.stack([torch.as_tensor(ids) for ids in data.matrix.nonzero()]).long()
    pairs = (pairs + torch.tensor([[0], [len(data.user_ids)]])).to(device)
    model = textbook.TwinCL(
        data.matrix, 0.01 * torch.randn(sum(data.matrix.shape), 64, device=device)
    )

    def theirs():
        model.step(*pairs[:, torch.randint(pairs.shape[1], (2048,), device=device)])

    return seconds_of(partial(next, steps), device), seconds_of(theirs, device)


def train_config(device):
    import time

    import twinrec

    data, marks = twinrec.read("yelp2018"), []

    def watch(trainer):
        if trainer.done == 1 or not trainer.steps_left:
            trainer.record["losses"].tolist()  # Waits for the card.
            marks.append(time.perf_counter())

    model = twinrec.fit(data, config=CONFIG, device=device, watch=watch)
    return model.evaluate("yelp2018", 20)["recall@20"], marks[1] - marks[0]


def has_card():
    import torch

    return torch.cuda.is_available()


def figures(_):
    if not in_a_new_process(has_card)[0]:
        print("There is no CUDA card, so the GPU's figures are skipped.", file=sys.stderr)
        return
    for name, seconds in in_a_new_process(time_products)[0].items():
        failed = isinstance(seconds, str)
        value, detail = (float("nan"), seconds) if failed else (1000 * seconds, "")
        yield Figure(f"Three layers by {name}: ms", value, detail=detail)
    (ours, theirs), _ = in_a_new_process(time_steps)
    detail = f"{1000 * ours:.2f} ms against {1000 * theirs:.1f} ms"
    yield Figure("The paper's step: times as fast", theirs / ours, 10, detail=detail)
    (recall, seconds), (on_cpu, _) = (in_a_new_process(train_config, d)[0] for d in ("cuda", "cpu"))
    detail = f"{recall:.4f} against {on_cpu:.4f}"
    yield Figure("The config: share of the CPU's recall@20", recall / on_cpu, 0.99, 1.01, detail)
    yield Figure("The config: seconds of training, after the first step", seconds, None, 3)
