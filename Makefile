PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

demo: .venv/core.installed
	@$(BIN)/segrank demo

test: .venv/test.installed
	@$(BIN)/python -m segrank.workers.warm_up
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-slow: .venv/test.installed
	$(BIN)/python -m pytest -m slow

lint: .venv/test.installed .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "segrank needs Python 3.11+: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	@touch $@
