PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo demo-cluster test test-kubelet test-vm test-stack lint

demo: .venv/.synced
	@$(BIN)/berth demo

demo-cluster: .tools/installed
	@$(BIN)/python -m tests.support.demo_cluster

# One more worker than a small machine has cores, as many tests wait for other processes.
test: lint .tools/installed
	$(BIN)/pytest --numprocesses=3 --dist=loadgroup

# Needs root and cgroup v1. `make test` runs the same with fewer pods.
test-kubelet: .tools/installed
	$(BIN)/python -m tests.support.rig.churn

# Needs root, qemu-system-x86, mmdebstrap and ssh.
test-vm: .venv/.synced
	$(BIN)/python -m tests.vm.image
	$(BIN)/pytest --timeout=900 --verbose tests/vm/check_*.py

# Needs root, and other projects' programs: see docs/compatibility.md.
test-stack: .tools/installed
	unshare --net sh -c 'ip link set lo up && $(BIN)/pytest tests/stack'

lint: .venv/.synced
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.synced: pyproject.toml uv.lock | $(BIN)/uv
	$(BIN)/uv sync --quiet --locked --inexact --compile-bytecode
	@$(BIN)/python -m compileall -q src
	@touch $@

.tools/installed: tests/support/binaries.py | .venv/.synced
	$(BIN)/python -m tests.support.binaries
	@touch $@
