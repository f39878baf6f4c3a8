# Every target but `gpu` installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
# GPU hosts often come with their own PyTorch and no network, so without .venv `gpu` uses that Python.
GPU_PYTHON := PYTHONPATH="$(CURDIR)" $(if $(wildcard .venv/.installed-dev),$(BIN)/python,$(PYTHON))

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint gpu install

demo: .venv/.installed
	$(BIN)/scdm demo

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs neither Ray nor MLflow, so it leaves out the test files that import them.
gpu:
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU here.")'
	$(GPU_PYTHON) -m pytest -m gpu $$(grep -rl --include='test_*.py' 'mark\.gpu' tests)
	$(GPU_PYTHON) -m benchmarks.paper_step --device cuda
	$(GPU_PYTHON) -m benchmarks.paper_readout --device cuda
	$(GPU_PYTHON) -m benchmarks.discovery_speed --device cuda
	$(GPU_PYTHON) -m benchmarks.interfaces --only python
	$(GPU_PYTHON) -m benchmarks.rates --device cuda

install: .venv/.installed-dev

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch .venv/.installed $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
