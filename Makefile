PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint benchmark

demo: $(VENV)/installed
	$(BIN)/spncompile compile examples/wine.json -o build/wine
	$(CC) -std=c99 -O2 -Ibuild/wine examples/score.c build/wine/wine.c -o build/wine/score
	build/wine/score
	$(BIN)/spncompile verify examples/wine.json examples/wine.csv --target c

test: $(VENV)/installed-dev
	$(BIN)/pytest --quiet --numprocesses auto

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest --quiet --numprocesses auto -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.everything

$(VENV)/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
