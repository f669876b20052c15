PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := setup.py opencl/special.cl opencl/activations.cl $(shell find pyx -type f)

# `make QUICK=1 test` builds without optimization. Switching either way compiles the extensions again.
BUILT := $(VENV)/built$(if $(QUICK),-quick)
export EAGER_CFLAGS := $(EAGER_CFLAGS) $(if $(QUICK),-O0)

.PHONY: build demo test test-full sanitize lint bench reference check-package clean

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q "setuptools>=77" "Cython>=3.1" "numpy>=2.0"
	$(BIN)/python -m pip install -q --no-build-isolation -e .
	touch $@

$(BUILT): $(VENV)/installed $(SOURCES)
	rm -f $(VENV)/built*
	$(BIN)/python setup.py -q build_ext --inplace
	touch $@

# Installs what one extra of pyproject.toml lists, without building the package again.
$(VENV)/extra-%: $(VENV)/installed
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install -q -r $@.txt
	touch $@

build: $(BUILT)

demo: build $(VENV)/extra-demo
	$(BIN)/python examples/demo.py $(if $(PHOTO),"$(PHOTO)")

test: build $(VENV)/extra-test $(VENV)/extra-examples $(VENV)/extra-pocl
	$(BIN)/python -m pytest -q -n auto --dist worksteal

test-full: build $(VENV)/extra-test $(VENV)/extra-examples $(VENV)/extra-pocl
	$(BIN)/python -m pytest -q -n auto --dist worksteal --full

sanitize: build $(VENV)/extra-test $(VENV)/extra-examples $(VENV)/extra-pocl
	bash .ci/sanitize $(abspath $(BIN))/python -n auto --dist worksteal

lint: $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $$(find pyx -name '*.p[xy][dix]')
	$(BIN)/mypy

bench: build $(VENV)/extra-bench $(VENV)/extra-pocl
	$(BIN)/python -m compileall -q eager
	$(BIN)/python -m pip uninstall -q -y openvino-telemetry
	$(BIN)/python -m benchmarks $(SECTIONS)

reference: build
	$(BIN)/python docs/reference.py
	$(BIN)/python docs/scipy_table.py

check-package: $(VENV)/extra-lint
	bash .ci/check-package $(abspath $(BIN))/python

clean:
	rm -rf $(VENV) build dist *.egg-info
	find eager -name '*.so' -delete
