PYTHON ?= python3
KILLS ?= 20
CORES := $(shell nproc 2>/dev/null || sysctl -n hw.ncpu)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-real soak lint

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

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
