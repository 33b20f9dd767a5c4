PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test check install-check benchmarks

demo: $(INSTALLED)
	$(BIN)/python train.py fit --data mind --data.variant synthetic --trainer.max_epochs 2 --trainer.log_every_n_steps 10

test: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check:
	$(PYTHON) tests/install/check.py

benchmarks: $(INSTALLED)
	$(BIN)/python -m benchmarks

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,bench]'
	touch $@
