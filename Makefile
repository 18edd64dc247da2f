PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all check benchmark

demo: .venv/installed
	$(BIN)/darknet-py quickstart

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto

# Also the largest recorded networks and the full training runs.
test-all: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto -m ""

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# OpenCV 4, the peer to beat, cannot share an environment with the OpenCV 5 that pip picks.
benchmark: .venv/installed
	test -d .venv/opencv4 || $(BIN)/pip install --no-deps --target .venv/opencv4 "opencv-python-headless<5"
	$(BIN)/python tools/benchmark.py --opencv4 .venv/opencv4 $(FLAGS)

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
