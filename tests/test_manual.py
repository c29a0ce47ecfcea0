"""The examples in docstrings and in the manual's pages run, and the guide's pictures can be drawn."""

import ast
import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import warpfold as wf
from docs.pictures import draw

ROOT = Path(__file__).parent.parent
PAGES = [f"docs/{name}.md" for name in ("guide", "porting", "fusion", "pytorch", "jax", "dask")]
LIBRARIES = {"docs/pytorch.md": "torch", "docs/jax.md": "tests.jax_setup", "docs/dask.md": "dask.array"}
each_page = pytest.mark.parametrize("page", PAGES)
SOURCES = [path for path in sorted((ROOT / "src").rglob("*.py")) if ">>> " in path.read_text("utf-8")]


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT / "src")))
def test_docstrings(path):
    """They are read from the source, so that no decorator or re-export can hide one."""
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
            name, line = getattr(node, "name", path.stem), node.body[0].lineno - 1
            runner.run(doctest.DocTestParser().get_doctest(text, {"wf": wf, "np": np}, name, str(path), line))
    assert runner.tries > 0
    assert runner.failures == 0


@each_page
def test_python_blocks(page):
    """A page's blocks are one script, whose assertions are the page's claims."""
    if page in LIBRARIES:
        pytest.importorskip(LIBRARIES[page])
    text, names = (ROOT / page).read_text("utf-8"), {"__name__": "manual"}
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert blocks
    for block in blocks:
        # Blank lines keep a traceback's line numbers those of the page.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], ROOT / page, "exec"), names)


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", (ROOT / page).read_text("utf-8"))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_script_draws_the_pictures_that_the_guide_shows(tmp_path):
    draw.main(tmp_path)
    shown = re.findall(r"pictures/([\w-]+\.png)", (ROOT / "docs/guide.md").read_text("utf-8"))
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(shown)
