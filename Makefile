PYTHON ?= python3
KILLS ?= 20
CORES := $(shell nproc 2>/dev/null || sysctl -n hw.ncpu)
BIN := .venv/bin
INSTALLED := .venv/.installed
LINKS := fedmm/baselines fedmm/configs fedmm/generators

.PHONY: install demo test test-real soak gpu lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

# Left alone, accelerate gives a process one CPU thread.
demo: $(INSTALLED)
	OMP_NUM_THREADS=$(CORES) $(BIN)/accelerate launch fedmm/train.py

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-real: $(INSTALLED)
	OMP_NUM_THREADS=$$(( ($(CORES) + 1) / 2 )) $(BIN)/pytest -m real_weights --numprocesses 2 --dist worksteal

soak: $(INSTALLED)
	FEDMM_KILLS=$(KILLS) $(BIN)/pytest -m soak --numprocesses 2 --dist loadfile

gpu: $(INSTALLED)
	$(BIN)/python benchmarks/gpu.py runs/gpu.md

# Checkers and editors do not run fedmm/__init__.py, so links show them where these folders are installed.
$(LINKS):
	ln -s ../$(@F) $@

lint: $(INSTALLED) $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
