PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --dist worksteal
# On Linux, a pip index with PyTorch's CPU build saves several GB: see the README.
TORCH ?= torch==2.13.0
# What a newer Python, NumPy, SciPy or jaxlib can change. The other tests check our mathematics.
VERSION_SENSITIVE := $(addprefix tests/,objects hlo runtime backends tracing numpy_ops scipy_ops \
	frontend jitting random interop hardening passes/test_op_coverage.py passes/test_normalize.py \
	test_errors.py test_pitfalls.py) -k "not first_derivatives"

.PHONY: demo test test-slow test-newest lint bench

demo: $(VENV)/.examples
	$(BIN)/python examples/mnist.py

test: $(VENV)/.test
	$(PYTEST) $(TESTS)

test-slow: $(VENV)/.test $(VENV)/.test-slow $(VENV)/.examples $(VENV)/.torch
	$(PYTEST) -m slow

test-newest:
	$(MAKE) test VENV=$(VENV)-newest PYTHON="$$($(PYTHON) tools/newest_python.py)" \
		TESTS='$(VERSION_SENSITIVE)'

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.benchmarks $(VENV)/.examples $(VENV)/.torch
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.torch: | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	touch $@

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
