PYTHON ?= python3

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
	$*/bin/python -m pip install --quiet --editable ".[$(EXTRA)]"
	touch $@
