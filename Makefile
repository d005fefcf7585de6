PYTHON ?= python3
VENV ?= .venv
# For an NVIDIA GPU: make demo EXTRAS=dev,cuda12
EXTRAS ?= dev
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed-$(EXTRAS)

RUN := runs/yolo
TRAINED := --cfg yolo.cfg --weights $(RUN)/yolo_final.weights --data $(RUN)/demo/demo.data

.PHONY: demo test lint check install

demo: $(INSTALLED)
	$(BIN)/python -m jaxnet.train --cfg yolo.cfg
	$(BIN)/jaxnet evaluate $(TRAINED)
	$(BIN)/jaxnet detect $(TRAINED) $(RUN)/demo/valid/0005.jpg

test: $(INSTALLED)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@
