# Needs only Python 3.11 or later and make. `make PYTHON=python3.13 test` picks the interpreter for a new .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint bench figure

demo: $(INSTALLED)
	$(BIN)/fwl fit sample_data/penguins.csv --y bill_depth_mm --treat bill_length_mm --controls species
	$(BIN)/fwl fit sample_data/simulated.parquet --y y --treat x --controls ...

test: $(INSTALLED)-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadgroup $(ARGS)

lint: $(INSTALLED)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For the choices, run: make bench ARGS=--help
bench: $(INSTALLED)-dev
	$(BIN)/python -m tests.benchmarks $(ARGS)

# The picture in the README and in docs/plot.md.
figure: $(INSTALLED)-dev
	$(BIN)/fwl plot sample_data/penguins.csv --y bill_depth_mm --treat bill_length_mm --controls species \
		-o docs/penguins.png

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q fwl_cli
	touch $@

$(INSTALLED)-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q fwl_cli
	touch $(INSTALLED) $@
