PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := setup.py opencl/special.cl opencl/activations.cl $(shell find pyx -type f)
INTEL ?= build/intel
INTEL_TESTS ?= $(patsubst %,tests/backends/opencl/test_%.py,one_kernel devices device_limits device_loops device_networks device_stacks)

# `make QUICK=1 test` builds without optimization. Switching either way compiles the extensions again.
BUILT := $(VENV)/built$(if $(QUICK),-quick)
export EAGER_CFLAGS := $(EAGER_CFLAGS) $(if $(QUICK),-O0)

.PHONY: build demo test test-full test-intel sanitize lint bench reference check-package clean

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

# A second OpenCL driver, for x86-64. It is kept out of the environment, and the variable makes it the only one.
$(INTEL)/installed: | $(BIN)/python
	$(BIN)/python -m pip install -q --ignore-installed --prefix $(INTEL) "intel-opencl-rt==2026.*" "intel-cmplr-lib-rt==2026.*"
	touch $@

test-intel: build $(VENV)/extra-test $(INTEL)/installed
	export OCL_ICD_VENDORS=$(abspath $(INTEL))/lib/libintelocl.so; \
	$(BIN)/python -c "import pyopencl; (only,) = pyopencl.get_platforms(); assert 'Intel' in only.name" && \
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(INTEL_TESTS)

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
