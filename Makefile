# Any Python from 3.10 to 3.13: make install PYTHON=python3.12
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: install demo example test test-cuda gpu-report gpu-package lint

install: .venv/installed

# Later pips reject the metadata of the omegaconf that fairseq needs.
.venv/installed: pyproject.toml setup.py
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m ensurepip > /dev/null
	.venv/bin/python -m pip install --quiet pip==24.0
	.venv/bin/python -m pip install --quiet torch==2.13.0 --editable '.[dev]'
	.venv/bin/python -m fairseq_pivot.warm_up
	touch $@

demo: install
	rm -rf runs/demo
	bash user_dir_examples/demo/run.sh runs/demo

example: install
	bash user_dir_examples/libreoffice/run.sh runs/example $(TRAIN_FLAGS)

# The few tests that use two threads must not spin on the other worker's core.
test: install
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive .venv/bin/pytest --quiet --numprocesses 2

test-cuda: install
	.venv/bin/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("no GPU found")'
	.venv/bin/pytest --quiet -m cuda

gpu-report: install
	.venv/bin/python benchmarks/gpu.py

gpu-package: install
	rm -rf build/gpu-package
	bash benchmarks/gpu_package.sh build/gpu-package

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
