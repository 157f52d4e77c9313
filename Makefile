# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/dgl-gt sweep --dataset sphere --models gcn,gt-gnn,sgt-rpearl --seeds 0,1,2 \
		--epochs 150 --set patience=30 --set validate_every=2 --set hops=2 \
		--train-fractions 0.05,0.1,0.25,0.5,1 --test-fractions 0.05,0.1,0.25,0.5,1 --out runs/sphere

test: .venv/installed-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet -e '.[$*]'
	touch $@
