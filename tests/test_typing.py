"""A type checker, and so an editor, sees that a result is of its array's type."""

from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "src"
PROGRAM = """
from typing import Any, TypeVar, assert_type

import numpy as np
from numpy.typing import NDArray

import warpfold as wf
from warpfold.porting import extract_patches

T = TypeVar("T")
Floats = NDArray[np.float32]


class Tensor: ...


def operations(x: Floats, t: Tensor) -> None:
    assert_type(wf.permute(x), Floats)
    assert_type(wf.permute(t, (1, 0), out=t), Tensor)
    assert_type(wf.roll(t, 1, axis=0), Tensor)
    assert_type(wf.flip(t), Tensor)
    assert_type(wf.pad(t, [(1, 2), (0, 0)], fill=0.5), Tensor)
    assert_type(wf.rearrange(t, "(a b) -> b a", a=2), Tensor)
    assert_type(wf.unfold(t, (3, 3), padding="same"), Tensor)
    assert_type(wf.fold(t, (8, 8), 3), Tensor)
    assert_type(wf.warp_affine(t, wf.affine_matrix((8, 8), angle=30)), Tensor)
    assert_type(extract_patches(t, [1, 3, 3, 1], [1, 1, 1, 1], [1, 1, 1, 1], "SAME"), Tensor)


@wf.fuse
def shifted(x: Tensor, shift: int) -> Tensor:
    return wf.roll(x, shift)


@wf.fuse
def both(x: Floats) -> tuple[Floats, Floats]:
    return wf.flip(x), wf.permute(x)


@wf.fuse
def generic(x: T) -> T:
    return wf.flip(x)


@wf.fuse
def bare(x):
    return wf.flip(x)


class Model:
    @wf.fuse
    def method(self, x: Tensor) -> Tensor:
        return wf.flip(x)


def fused(x: Floats, t: Tensor) -> None:
    assert_type(shifted(t, 1), Tensor)
    assert_type(shifted(t, shift=1, out=t), Any)
    assert_type(both(x), tuple[Floats, Floats])
    assert_type(generic(t), Tensor)
    assert_type(bare(t), Any)
    assert_type(Model().method(t), Any)
"""


def test_results_keep_the_type_of_the_array(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    # Following these libraries would take most of the time, and no signature under test names them.
    skipped = ",".join(f"{name}.*" for name in ("torch", "jax", "dask", "einops", "llvmlite"))
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nfollow_imports = silent\n[mypy-{skipped}]\nfollow_imports = skip\n")
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(SOURCE))
    report, errors, status = api.run(["program.py"])
    assert status == 0, report + errors
