# Grain has no build for Python 3.15 yet.
PYTHON ?= python3.14
WORKDIR ?= /tmp/fovea
BIN := .venv/bin

.PHONY: install demo test mypy pytest test-long benchmark

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/python main.py --config=configs/fovea.py --workdir=$(WORKDIR)

# mypy takes minutes on one core, so pytest runs beside it.
test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs=2 mypy pytest

mypy: install
	$(BIN)/mypy

pytest: install
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test-long: install
	$(BIN)/pytest --numprocesses=2 -m long

benchmark: install
	$(BIN)/pip install --quiet -e '.[benchmark]'
	$(BIN)/python -m benchmarks
