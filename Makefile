PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench demo docs gpu lint test

demo: .venv/installed
	$(BIN)/manifoldnet fit --config grassmannnet --out runs/demo-$(shell date +%Y%m%d-%H%M%S)

test: .venv/installed
	$(BIN)/python -m pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --strict

gpu: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 12 --dist worksteal -m cuda
	$(BIN)/python -m experiments.benchmarks --device cuda --minutes 5 $(ARGS)

bench: .venv/installed .venv-geomstats/installed
	$(BIN)/python -m pip install -q -e ".[bench]"
	$(BIN)/python -m experiments.benchmarks $(ARGS)

# geomstats needs an older NumPy than the rest, so it runs in a process of its own.
.venv-geomstats/installed:
	$(PYTHON) -m venv .venv-geomstats
	.venv-geomstats/bin/python -m pip install -q "geomstats>=2.8,<2.9" "numpy>=2,<2.4"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[test,lint,docs]"
	touch $@
