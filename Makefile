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

benchmark: .venv/installed
	$(BIN)/python tools/benchmark.py --opencv4 .venv/opencv4 $(FLAGS)

# Tests and the benchmark compare with OpenCV 4, which cannot share a folder with the OpenCV 5 that pip picks.
.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/opencv4 "opencv-python-headless<5"
	touch $@
