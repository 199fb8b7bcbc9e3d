PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test bench gpu

demo: .venv/installed
	@$(BIN)/twinrec demo

test: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

# make bench ONLY="ranking reading" runs some sections.
bench: .venv/installed-all
	$(BIN)/python benchmarks/run.py $(ONLY)

# The tests that need a CUDA card, and then its benchmark. Both skip without one.
gpu: .venv/installed-all
	$(BIN)/pytest -q -k cuda
	$(BIN)/python benchmarks/run.py gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/installed-all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[bench,dev]'
	@touch $@ .venv/installed
