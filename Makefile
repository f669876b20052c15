SHELL := bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := setup.py opencl/special.cl opencl/activations.cl $(shell find pyx -type f)
INTEL ?= build/intel
INTEL_TESTS ?= $(patsubst %,tests/backends/opencl/test_%.py,one_kernel devices device_limits device_loops device_networks device_stacks)
# The emulated machine has no OpenCL driver, and is too slow for the random programs.
ARM_TESTS ?= -k "not (device or random or million)" tests/kernels tests/codegen tests/backends/llvm \
	$(patsubst %,tests/core/test_%.py,shortcuts tensor thread_pool writes) $(patsubst %,tests/transforms/test_%.py,gradients vmap)

# `make QUICK=1 test` builds without optimization. Switching either way compiles the extensions again.
BUILT := $(VENV)/built$(if $(QUICK),-quick)
export EAGER_CFLAGS := $(EAGER_CFLAGS) $(if $(QUICK),-O0)

.PHONY: build demo test test-full test-intel test-arm sanitize lint bench reference docs wheel check-package clean

# Runs pip, and shows only its downloads and its last step.
INSTALL = $(BIN)/python -u -m pip install --progress-bar off
PROGRESS = | while read -r verb file size; do file=$${file\#\#*/}; case "$$verb $$size" in \
	Downloading*MB?) echo "  Downloading $${file%%-[0-9]*} $$size";; Installing\ packages:*) echo "  Unpacking";; esac; done

$(BIN)/python:
	@echo "Creating $(VENV)"
	@$(PYTHON) -m venv $(VENV)

$(VENV)/tools: pyproject.toml | $(BIN)/python
	@echo "Installing the build tools"
	@$(INSTALL) "setuptools>=77" "Cython>=3.1" "numpy>=2.0" $(PROGRESS)
	@touch $@

$(BUILT): $(VENV)/tools $(SOURCES)
	@echo "Building the extensions. The first time takes a few minutes$(if $(QUICK),,; QUICK=1 halves that)."
	@rm -f $(VENV)/built*
	@$(BIN)/python -u setup.py -q build_ext --inplace | { grep --line-buffered -v ' because ' || true; }
	@touch $@

# After the build, which pip would otherwise make in silence.
$(VENV)/installed: $(VENV)/tools | $(BUILT)
	@echo "Installing eager's dependencies"
	@$(INSTALL) --no-build-isolation -e . $(PROGRESS)
	@touch $@

# Installs what one extra of pyproject.toml lists, without building the package.
$(VENV)/extra-%: $(VENV)/tools
	@echo "Installing the '$*' extra"
	@$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	@$(INSTALL) -r $@.txt $(PROGRESS)
	@touch $@

build: $(BUILT) $(VENV)/installed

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

test-arm: $(VENV)/extra-arm
	bash .ci/arm $(abspath $(BIN))/python -n auto --dist worksteal $(ARM_TESTS)

sanitize: build $(VENV)/extra-test $(VENV)/extra-examples $(VENV)/extra-pocl
	bash .ci/sanitize $(abspath $(BIN))/python -n auto --dist worksteal

lint: $(VENV)/installed $(VENV)/extra-lint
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

# Needs no build. A broken link or anchor fails it.
docs: $(VENV)/extra-docs
	@rm -rf build/docs
	$(BIN)/python -m sphinx -q -E -W -n -c docs -d build/doctrees . build/docs
	@echo "The manual is at build/docs/index.html"

wheel: $(VENV)/extra-wheel
	bash .ci/wheel $(abspath $(BIN))/python

check-package: $(VENV)/extra-wheel
	bash .ci/check-package $(abspath $(BIN))/python

clean:
	rm -rf $(VENV) build dist *.egg-info
	find eager -name '*.so' -delete
