PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint benchmark

demo: .venv/installed
	$(BIN)/spncompile compile examples/wine.json -o build/wine
	$(CC) -std=c99 -O2 -Ibuild/wine examples/score.c build/wine/wine.c -o build/wine/score
	build/wine/score
	$(BIN)/spncompile verify examples/wine.json examples/wine.csv --target c

test: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses auto

test-slow: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses auto -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
