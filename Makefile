# Every target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
GPU_BENCHMARKS := paper_step paper_readout discovery_speed interfaces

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

gpu: install
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no CUDA device")'
	$(BIN)/python -m pytest -m gpu
	set -e; for name in $(GPU_BENCHMARKS); do $(BIN)/python -m benchmarks.$$name --device cuda; done

install: .venv/.installed-dev

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch .venv/.installed $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
