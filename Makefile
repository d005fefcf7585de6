PYTHON ?= python3
VENV ?= .venv
# For an NVIDIA GPU: make demo EXTRAS=dev,cuda13
EXTRAS ?= dev
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed-$(EXTRAS)
# uv is several times faster than pip, but reads no pip.conf. For pip: make install PIP=".venv/bin/pip"
PIP ?= VIRTUAL_ENV=$(VENV) $(BIN)/uv pip
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
# Its other requirement is for telemetry.
INSTALL_OPENVINO := $(PIP) install --quiet --no-deps openvino
OWN_TARGETS := --ignore tests/examples --ignore tests/gpu
# uv compiles no bytecode, so with this variable each new process would compile all of JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

RUN := runs/yolo
TRAINED := --cfg yolo.cfg --weights $(RUN)/yolo_final.weights --data $(RUN)/demo/demo.data

.PHONY: demo test test-all examples gpu-check card-kit rehearse lint check bench fuzz install

demo: $(INSTALLED)
	$(BIN)/python -m jaxnet.train --cfg yolo.cfg
	$(BIN)/jaxnet evaluate $(TRAINED)
	$(BIN)/jaxnet detect $(TRAINED) $(RUN)/demo/valid/0005.jpg

# For part of it: make test TESTS=tests/layers
test: $(INSTALLED)
	$(PYTEST) $(OWN_TARGETS) -m "not slow" $(TESTS)

# Also the sweeps of every published file, and the long trainings.
test-all: $(INSTALLED)
	$(PYTEST) $(OWN_TARGETS) $(TESTS)

# The notebooks, and the examples of the manual.
examples: $(INSTALLED)
	$(INSTALL_OPENVINO)
	$(PYTEST) tests/examples

# Compiles for NVIDIA cards, without one. The budgets hold for this version of XLA.
GPU_VENV := .venv-gpu
GPU_JAX := $(addsuffix ==0.12.1,jax jaxlib jax-cuda12-plugin jax-cuda12-pjrt) nvidia-cuda-nvcc-cu12==12.9.86
gpu-check: $(GPU_VENV)/.installed
	JAX_PLATFORMS=cpu JAX_ENABLE_COMPILATION_CACHE=false \
		$(GPU_VENV)/bin/pytest -n auto --maxprocesses 4 --dist worksteal --accelerator tests/gpu

$(GPU_VENV)/.installed: pyproject.toml
	python3.12 -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --quiet uv
	VIRTUAL_ENV=$(GPU_VENV) $(GPU_VENV)/bin/uv pip install --quiet --editable ".[onnx]" pytest pytest-xdist $(GPU_JAX)
	touch $@

# What `python -m experiments.card` needs on a machine without network: wheels, photos and a pretrained net.
DATA ?= ../shared/data
card-kit:
	$(PYTHON) -m experiments.card.kit $(DATA)

# Every part of that command, in small and on the CPU.
rehearse: $(INSTALLED) card-kit
	$(BIN)/python -m experiments.card --rehearse

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

# Each reader gets so many seconds, and each process 2 GB. To repeat a run, give the SEED that it printed.
SECONDS ?= 30
SEED ?= $(shell date +%s)
fuzz: $(INSTALLED)
	ulimit -d 2097152 && JAXNET_FUZZ_SECONDS=$(SECONDS) JAXNET_FUZZ_SEED=$(SEED) \
		$(BIN)/pytest -n auto --maxprocesses 4 tests/test_fuzz.py

# The baselines are for this target alone. For part of it: make bench BENCH="--nets yolov4-tiny"
bench: $(INSTALLED)
	$(BIN)/python -c "import torch" || $(BIN)/python -m pip install --quiet torch
	$(INSTALL_OPENVINO)
	$(BIN)/python -m experiments.bench $(BENCH)

install: $(INSTALLED)

# The tests need OpenCV 4 to read Darknet's files, and OpenCV 5 to read ONNX.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(PIP) install --quiet --editable ".[$(EXTRAS)]"
	$(PIP) install --quiet --upgrade --no-deps --target $(VENV)/opencv5 "opencv-python-headless>=5"
	touch $@
