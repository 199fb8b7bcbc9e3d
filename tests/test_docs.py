"""The examples in the README and the docs run as written."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

import twinrec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, cli, write, monkeypatch):
    """A page starts with events.csv and a trained model. A block may name its file in line one."""
    twinrec.demo_log(users=150).write_csv("events.csv")
    twinrec.fit("events.csv", epochs=1, out="model")
    monkeypatch.syspath_prepend(".")
    names = {"__name__": "example"}
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            write(text, named[1])
            importlib.invalidate_caches()
        elif language == "python":
            exec(text, names)
        elif language == "toml":
            twinrec.fit("events.csv", config=write(text, "example.toml"), epochs=1)
        else:
            for line in text.splitlines():
                outcome = cli(*shlex.split(line.removeprefix("$ twinrec ")))
                assert outcome.status == 0, f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "config",
    [*sorted(ROOT.glob("configs/*.toml")), *sorted(ROOT.glob("configs/ablations/*"))],
    ids=lambda p: p.name,
)
def test_configs_train(planted, config):
    assert twinrec.fit(planted, config=config, epochs=1).summary["epochs"] == 1
