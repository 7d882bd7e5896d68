PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test test-slow lint docs benchmark

run: .venv/installed
	$(BIN)/raysim run jobs/phones.toml

test: .venv/installed-all
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-slow: .venv/installed-all
	$(BIN)/pytest -m slow

lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict raysim
	$(BIN)/lint-imports

docs: .venv/installed-all
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site

benchmark: .venv/installed
	$(BIN)/python benchmarks/compare.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("raysim needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing raysim into .venv; the first time takes a few minutes."
	$(INSTALL) .
	@touch $@

.venv/installed-all: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing raysim and its extras into .venv; the first time takes a few minutes."
	$(INSTALL) '.[all]'
	@$(INSTALL) '.[psi]' --only-binary openmined.psi || echo "The psi extra cannot be installed here, so its tests will skip."
	@touch $@ .venv/installed
