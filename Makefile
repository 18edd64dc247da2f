PYTHON ?= python3
BIN := .venv/bin
# What `make test-gpu` runs on: real, or one of the stand-ins T4, H100 and MPS.
GPU ?= real
# A stand-in is a CPU, so there the benchmark only shows that it runs.
GPU_FLAGS := $(if $(filter real,$(GPU)),,--cfg cfg/shapes.cfg --train-cfg cfg/shapes.cfg --batch 4 --seconds 0.02 --rounds 1)

.PHONY: demo test test-all test-gpu test-versions check docs benchmark

demo: .venv/installed
	$(BIN)/darknet-py quickstart

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto

# Also the largest recorded networks and the full training runs.
test-all: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto -m ""

test-gpu: .venv-gpu/installed
	.venv-gpu/bin/python -m pytest --gpu $(GPU) tests/gpu/test_parity.py tests/gpu/test_inference.py tests/gpu/test_training.py
	.venv-gpu/bin/python tools/benchmark.py gpu $(GPU_FLAGS)

# A wheel, on the oldest and the newest Python and libraries that setup.cfg allows.
test-versions: .venv/installed
	$(BIN)/python tools/versions.py $(FLAGS)

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/mkdocs build --strict

benchmark: .venv/installed
	$(BIN)/python tools/benchmark.py --opencv4 .venv/opencv4 $(FLAGS)

# Tests and the benchmark compare with OpenCV 4, which cannot share a folder with the OpenCV 5 that pip picks.
.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/opencv4 "opencv-python-headless<5"
	touch $@

# A layer over the packages of $(PYTHON), whose torch suits the machine's GPU. Those stay untouched.
.venv-gpu/installed: setup.cfg tests/gpu/requirements.txt
	$(PYTHON) -m venv --clear --without-pip .venv-gpu
	$(PYTHON) -c "import sys; print(*filter(None, sys.path), sep='\n')" \
		> "$$(.venv-gpu/bin/python -c 'import site; print(site.getsitepackages()[0])')/machine.pth"
	.venv-gpu/bin/python -m pip install --quiet -r tests/gpu/requirements.txt
	.venv-gpu/bin/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@
