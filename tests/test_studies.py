import html
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import twinrec
from twinrec.data.public import PUBLIC
from twinrec.experiments import exhibits, plots
from twinrec.experiments.bench import BEST_ON_TEST_LABEL, Bench
from twinrec.experiments.probes import Probe, geometry
from twinrec.experiments.studies import LABELS, STUDIES
from twinrec.experiments.variants import read_tables, recipes_of
from twinrec.recipes.config import resolve

CONFIGS = Path(__file__).parents[1] / "configs"


def test_every_study_runs_on_any_log_and_they_share_runs(planted, monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda plot, label: plot.title.encode())  # For speed.
    found = twinrec.reproduce("all", planted[:600], out="out", epochs=2, dim=4)
    assert not found.failed
    counts = {name: len(study.variants) for name, study in STUDIES.items()}
    assert dict(pl.read_csv("out/results.csv")["study"].value_counts().rows()) == counts
    assert len(list(Path("out/runs").glob("*.parquet"))) == 63 < sum(counts.values())
    for name, study in STUDIES.items():
        assert list(Path("out", name).glob("*.svg")) or "table" in name
        assert study.title in html.unescape(Path("out/report.html").read_text())
    assert "published" not in Path("out/twincl-table2/twincl-table2-accuracy.md").read_text()


def test_with_no_study_it_lists_them_with_their_times(cli):
    listed = pl.read_csv(cli("reproduce").out.encode())
    assert listed["study"].to_list() == list(STUDIES)
    assert listed["minutes"].min() >= 1
    assert "no study 'table9'" in cli("reproduce", "table9", "--data", "x", "--out", "y").err


def test_a_public_set_has_its_published_figures(planted, monkeypatch):
    train, test = twinrec.split(twinrec.read(planted))
    parts = {"train": train.to_frame(), "test": test.to_frame()}
    kind = type(PUBLIC["ifashion"])
    monkeypatch.setattr(kind, "fetch", lambda self, name, part: parts[part])
    monkeypatch.setattr(kind, "check_rows", lambda *_: None)
    twinrec.reproduce("twincl-table2", "ifashion", out="out", epochs=1, dim=4)
    table = Path("out/twincl-table2/twincl-table2-accuracy.md").read_text()
    assert "0.1185" in next(line for line in table.splitlines() if line.startswith("| twincl"))


def test_published_rows_name_the_studies_runs():
    rows = pl.read_csv(Path(exhibits.__file__).with_name("published.csv"))
    for (study, data), group in rows.group_by("study", "data"):
        assert data in PUBLIC
        assert group["model"].to_list() == [each.label for each in STUDIES[study].variants]


def test_the_best_epoch_on_test_is_picked_only_on_request_and_labelled_everywhere(cli, planted):
    planted.write_csv("log.csv")
    command = "reproduce", "twincl-figure2", "--data", "log.csv", "--epochs", 5, "--dim", 2
    assert cli(*command, "--out", "plain").status == 0
    outcome = cli(*command, "--out", "best", "--protocol", "best-on-test")
    plain, best = (pl.read_csv(f"{folder}/results.csv") for folder in ("plain", "best"))
    assert (plain["epochs"] == 5).all()
    assert (best["epochs"] < 5).any()
    assert (best["recall@20"] >= plain["recall@20"]).all()
    assert BEST_ON_TEST_LABEL in outcome.out
    assert BEST_ON_TEST_LABEL not in Path("plain/report.html").read_text()
    for path in Path("best").rglob("*"):
        if path.suffix in (".html", ".svg", ".md", ".tex", ".csv"):
            assert BEST_ON_TEST_LABEL in path.read_text() or "best-on-test" in path.read_text()
    assert "another --protocol" in cli(*command, "--out", "best").err


def test_watching_leaves_the_model_alone_and_follows_the_true_twin(planted):
    bench = Bench(planted, None, {})
    probe, tables = Probe(bench, follows=True), []

    def watch(trainer):
        probe(trainer)
        tables.append(trainer.network.table.detach().clone())

    watched = twinrec.fit(bench.train, epochs=4, dim=8, momentum=0.8, watch=watch)
    alone = twinrec.fit(bench.train, epochs=4, dim=8, momentum=0.8)
    assert watched.recommend(alone.users).equals(alone.recommend(alone.users))
    assert probe.found["curve"][-1] == [4, bench.test.evaluate(alone.ranker)["recall@20"]]
    twin = tables[0]
    for table in tables[1:]:
        twin = 0.8 * twin + 0.2 * table
    expected = torch.cosine_similarity(table, twin).mean(), (table - twin).norm(dim=1).mean()
    assert probe.found["twins"][-1] == pytest.approx([4, *map(float, expected)], rel=1e-4)


def test_geometry_matches_its_formula_over_all_pairs(model):
    vectors, history = model.ranker.scorers[0], model.ranker.history
    sides = [
        torch.nn.functional.normalize(torch.tensor(table[rows]))
        for table, rows in zip((vectors.users, vectors.items), history.nonzero(), strict=True)
    ]
    alignment = (sides[0] - sides[1]).square().sum(1).mean()
    uniformity = np.mean([torch.pdist(x).square().mul(-2).exp().mean().log() for x in sides])
    expected = {"alignment": float(alignment), "uniformity": uniformity}
    assert geometry(vectors, history) == pytest.approx(expected, rel=0.02)


def test_the_ablations_are_the_recipes_in_configs():
    variants = STUDIES["gcl-figure3"].variants
    for variant, recipe in zip(variants, recipes_of(variants, {}, {}), strict=True):
        config = resolve(
            None, CONFIGS / "ablations" / f"{variant.label.replace('+', '-')}.toml", {}
        )
        used = tuple(each for each in recipe.objectives if each.weight)
        assert replace(recipe, objectives=used, name=config.name) == config


@pytest.mark.parametrize("file", sorted((CONFIGS / "studies").iterdir()), ids=lambda p: p.name)
def test_each_data_sets_settings_fit_every_study(file):
    variants = [variant for study in STUDIES.values() for variant in study.variants]
    assert recipes_of(variants, read_tables(file, LABELS), {}) != recipes_of(variants, {}, {})
