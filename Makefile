PYTHON ?= python3
# Modules are compiled as they are imported, and then kept. pip would spend a minute on those that never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: .venv/installed
	.venv/bin/python -m pytest -q -n auto

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/installed: EXTRA = test
.venv-demo/installed: EXTRA = demo
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --no-compile --editable ".[$(EXTRA)]"
	touch $@
