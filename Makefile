# Every target but `gpu` and `gpu-kit` installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
# GPU hosts often come with their own PyTorch and no network, so without .venv `gpu` uses that Python.
GPU_PYTHON := PYTHONPATH="$(CURDIR):$(CURDIR)/.gpu" $(if $(wildcard .venv/.installed-dev),$(BIN)/python,$(PYTHON))
# `gpu-kit` fetches the small packages that such a host may lack, for its Python and processor.
HOST_PYTHON ?= 3.12
HOST_MACHINE ?= x86_64
KIT := click hypothesis psutil pydantic pytest pytest-timeout pyyaml rich safetensors threadpoolctl

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint gpu gpu-kit install

demo: .venv/.installed
	$(BIN)/scdm demo

# Many tests wait for processes to start, so two files run at a time, and the source is compiled once.
test: install
	$(BIN)/python -m compileall -q scdm_dist benchmarks
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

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

# Run where there is a network, then copy the checkout with .gpu/ to the host.
gpu-kit:
	rm -rf .gpu
	$(PYTHON) -m pip install --constraint constraints.txt --target .gpu --no-compile --only-binary :all: \
	  --python-version $(HOST_PYTHON) --platform manylinux2014_$(HOST_MACHINE) \
	  --platform manylinux_2_28_$(HOST_MACHINE) $(KIT)

install: .venv/.installed-dev

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch .venv/.installed $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
