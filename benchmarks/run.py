"""Measure twinrec beside its peers, and print a table. Exits with 1 if a target is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

import auto
import gpu
import models
import product
import ranking
import reading
import scale
import shipping
import training

SECTIONS = {
    "auto": auto.figures,
    "budget": auto.budget_figures,
    "other-logs": auto.other_figures,
    "filters": auto.filter_figures,
    "training": training.figures,
    "paper": training.paper_figures,
    "ranking": ranking.figures,
    "reading": reading.figures,
    "shipping": shipping.figures,
    "index": shipping.index_figures,
    "scale": scale.figures,
    "large": scale.large_figures,
    "large-budgets": scale.budget_figures,
    "ranks": scale.rank_figures,
    "gpu": gpu.figures,
    "product": product.figures,
    "compare": models.compare_figures,
    "steps": models.step_figures,
    "accuracy": models.accuracy_figures,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    print("| Figure | Measured | Target | Detail |\n| --- | --- | --- | --- |")
    all_met = True
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for figure in SECTIONS[name](Path(folder)):
                print(figure.row(), flush=True)
                all_met &= figure.is_met
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
