PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --dist worksteal
# On Linux, a pip index with PyTorch's CPU build saves several GB: see the README.
TORCH ?= torch==2.13.0
CUDA ?= cuda12
GPU_COMPILER_TESTS := tests/backends/test_gpu_compiler.py
# What a newer Python, NumPy, SciPy or jaxlib can change. The other tests check our mathematics.
VERSION_SENSITIVE := $(addprefix tests/,objects hlo runtime backends tracing numpy_ops scipy_ops \
	frontend jitting random interop hardening passes/test_op_coverage.py passes/test_normalize.py \
	test_errors.py test_pitfalls.py) -k "not first_derivatives"

.PHONY: demo test test-slow test-newest test-gpu-compiler test-gpu lint bench corpus

demo: $(VENV)/.examples
	$(BIN)/python examples/mnist.py

test: $(VENV)/.test
	$(PYTEST) $(TESTS)

test-slow: $(VENV)/.test $(VENV)/.test-slow $(VENV)/.examples $(VENV)/.torch test-gpu-compiler
	$(PYTEST) -m slow --ignore $(GPU_COMPILER_TESTS)

# XLA:GPU compiles without a GPU. It has a folder of its own, so that nothing else finds it.
test-gpu-compiler: $(VENV)/.test $(if $(filter Linux,$(shell uname)),$(VENV)/xla-gpu)
	PYTHONPATH=$(VENV)/xla-gpu $(PYTEST) -m slow $(GPU_COMPILER_TESTS)

# Needs an NVIDIA GPU. It has an environment of its own, so that the other targets stay on the CPU.
test-gpu:
	$(MAKE) $(addprefix $(VENV)-gpu/.,$(CUDA) benchmarks) test VENV=$(VENV)-gpu TESTS="--device gpu"
	$(VENV)-gpu/bin/python -m benchmarks --device gpu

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

# Other people's packages get an environment of their own.
corpus:
	$(MAKE) $(VENV)-corpus/.corpus VENV=$(VENV)-corpus
	$(VENV)-corpus/bin/python -m benchmarks.corpus

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.torch: | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	touch $@

$(VENV)/xla-gpu: $(VENV)/.test
	version=$$($(BIN)/python -c "import jaxlib; print(jaxlib.__version__)") && \
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $@ \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
