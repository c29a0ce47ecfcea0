"""Bad arguments are refused by name, before anything is written."""

import re

import numpy as np
import pytest

import warpfold as wf
from tests import generate, reference
from tests.backends import GPU, LIBRARIES

pytestmark = pytest.mark.backends(*LIBRARIES)

EITHER = (ValueError, TypeError)
IMAGES = (2, 4, 6, 8)
# A good call of each operation: the input's shape and the other arguments. Each case below spoils it.
GOOD = {
    "permute": (IMAGES, {}),
    "roll": (IMAGES, {"shift": 1, "axis": 0}),
    "pad": (IMAGES, {"pad_width": 1}),
    "flip": (IMAGES, {}),
    "unfold": (IMAGES, {"kernel_size": (3, 3)}),
    "fold": ((2, 36, 24), {"size": (6, 8), "kernel_size": (3, 3)}),
    "warp_affine": (IMAGES, {"matrix": np.eye(2, 3)}),
}


def bad(operation, kind=EITHER, mentions=None, **changes):
    """The message must match `mentions`, which defaults to the name of the first argument changed."""
    label = f"{operation}-" + ",".join(f"{name}={value}" for name, value in changes.items())
    return pytest.param(operation, changes, kind, mentions or next(iter(changes)), id=re.sub(r"\s+", "", label)[:70])


def bad_window(operation):
    return [
        *(bad(operation, mentions="kernel", kernel_size=k) for k in [(0, 3), (3, -1), (3, 2.5), ()]),
        *(bad(operation, stride=stride) for stride in [0, -1, (1, 1, 1), 1.5]),
        *(bad(operation, dilation=dilation) for dilation in [0, (1, 1, 1)]),
        *(bad(operation, padding=padding) for padding in [-1, ((1, -1), 0), (1, 1, 1), ((1, 2, 3), 0), "full", 0.5]),
        *(bad(operation, groups=groups) for groups in [0, -2, 3, 2.0]),
        bad(operation, ValueError, "kernel", kernel_size=(9, 3)),
        bad(operation, ValueError, "kernel|dilation", dilation=4),
        bad(operation, border="mirror"),
    ]


def bad_fill(operation):
    return [
        *(bad(operation, ValueError, fill=fill, dtype="uint8") for fill in [256, -1, 0.5, np.nan, np.inf]),
        bad(operation, ValueError, fill=2**31, dtype="int32"),
        *(bad(operation, fill=fill) for fill in [[1, 2, 3], "red", 1j, None]),
    ]


CASES = [
    *(bad("permute", axes=axes) for axes in [(0, 1, 2), (0, 1, 2, 2), (0, 1, 3, -1), (0, 1, 2, 4), (0, 1, 2, 3.0)]),
    *(bad("roll", axis=axis) for axis in [4, -5, 1.0]),
    *(bad("roll", shift=shift) for shift in [1.5, "1", None]),
    bad("roll", shift=(1, 2)),
    bad("roll", shift=(1, 2), axis=None),
    bad("roll", shift=(1, 2), axis=(0, 1, 2)),
    *(bad("flip", axis=axis) for axis in [4, (1, 1), (3, -1), 0.5]),
    *(bad("pad", pad_width=width) for width in [-1, 1.5, (1, 2, 3), ((1, 1), (1, 1))]),
    bad("pad", border="mirror"),
    bad("pad", ValueError, "border|pad_width|empty", border="edge", shape=(0, 3)),
    bad("pad", fill=list(range(8))),  # One for each cell of the last axis, but that axis is padded.
    *bad_fill("pad"),
    *bad_window("unfold"),
    *bad_fill("unfold"),
    bad("unfold", mentions="kernel", kernel_size=(1,) * 5),
    bad("unfold", mentions="channels_last", shape=(2, 5, 5, 4)),
    bad("unfold", mentions="channels_last", shape=(5, 5, 5, 1), kernel_size=(1, 1, 1)),
    *bad_window("fold"),
    *(bad("fold", size=size) for size in [(6, 8, 1), (-6, 8), (6.0, 8)]),
    bad("fold", size=6, kernel_size=3),
    *(bad("fold", mentions="cols", shape=shape) for shape in [(2, 35, 24), (2, 36, 25), (24,)]),
    bad("fold", reduce="max"),
    bad("fold", mentions="reduce|mean", reduce="mean", dtype="int32"),
    *(bad("fold", mentions=dtype, dtype=dtype) for dtype in ["bool", "float8_e4m3fn"]),
    *(bad("warp_affine", matrix=np.ones(shape)) for shape in [(6,), (2, 2), (3, 2), (2, 4), (4, 5)]),
    bad("warp_affine", matrix=np.eye(2, 3) * 1j),
    bad("warp_affine", matrix=[[1, 0, 0], [0, 1]]),
    bad("warp_affine", ValueError, matrix=[[1, 0, 0], [0, 1, 0], [1e-4, 0, 1]]),
    bad("warp_affine", ValueError, matrix=2 * np.eye(3)),
    bad("warp_affine", ValueError, matrix=[[1, 2, 0], [2, 4, 0]]),
    bad("warp_affine", ValueError, matrix=[[1, 0, np.inf], [0, 1, 0]], inverse=True),
    bad("warp_affine", ValueError, "matri", matrix=np.tile(np.eye(2, 3), (3, 1, 1))),
    bad("warp_affine", mentions="matri|cycle", cycle=True, matrix=np.zeros((0, 2, 3))),
    bad("warp_affine", mentions="matri|cycle", cycle=True, matrix=np.tile(np.eye(2, 3), (2, 2, 1, 1))),
    *(bad("warp_affine", size=size) for size in [(4, 4, 4), (-1, 4), (4.5, 4)]),
    bad("warp_affine", interpolation="lanczos"),
    bad("warp_affine", border="mirror"),
    *(bad("warp_affine", mentions="nearest", dtype=dtype) for dtype in ["bool", "uint32", "int64", "float8_e5m2"]),
    bad("warp_affine", mentions="channels_last", shape=(2, 5, 5, 4)),
    bad("warp_affine", mentions=r"\bx\b|matrix", shape=(8,)),
    bad("warp_affine", ValueError, r"\bx\b|border|empty", border="wrap", shape=(2, 4, 0, 8), size=(6, 8)),
    *bad_fill("warp_affine"),
]


@pytest.mark.parametrize(("operation", "changes", "kind", "mentions"), CASES)
def test_bad_argument(backend, operation, changes, kind, mentions):
    shape, good = GOOD[operation]
    arguments = good | changes
    x = np.zeros(arguments.pop("shape", shape), arguments.pop("dtype", "float32"))
    with pytest.raises(kind, match=mentions) as error:
        backend(getattr(wf, operation), x, **arguments)
    assert operation in str(error.value)

    out = generate.blank(getattr(reference, operation)(np.zeros(shape), **good).shape, x.dtype)
    with pytest.raises(EITHER):
        backend(getattr(wf, operation), x, out=out, **arguments)
    assert (out.base == generate.POISON).all()


@pytest.mark.parametrize(
    ("pattern", "lengths"),
    [
        ("a b", {}),
        ("a -> a", {}),
        ("a b -> a", {}),
        ("a b -> a b c", {"c": 2}),
        ("a a -> a a", {}),
        ("(a b) c -> a b c", {}),
        ("(a b) c -> a b c", {"a": 4}),
        ("(a b) c -> a b c", {"a": -2}),
        ("(a b) c -> a b c", {"a": 0}),
        ("(a b) c -> a b c", {"a": 2.0}),
        ("(a b c -> a b c", {"a": 2}),
        ("((a b)) c -> a b c", {"a": 2}),
        ("a b -> b a", {"a": 5}),
        ("a b -> b a", {"z": 5}),
        ("a 1 -> a", {}),
        ("... a ... -> a ...", {}),
        ("a b -> a b ...", {}),
        (None, {}),
    ],
    ids=str,
)
def test_bad_pattern(backend, pattern, lengths):
    with pytest.raises(EITHER, match="rearrange"):
        backend(wf.rearrange, np.zeros((6, 6)), pattern, **lengths)


@pytest.mark.parametrize(("name", "right"), [("border", "symmetric"), ("interpolation", "cubic")])
def test_message_gives_the_value_and_what_would_be_right(backend, name, right):
    with pytest.raises(ValueError, match="bogus") as error:
        backend(wf.warp_affine, np.zeros(IMAGES), np.eye(2, 3), **{name: "bogus"})
    assert right in str(error.value)


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize("count", [6, 40])
def test_a_bad_host_matrix_is_named_by_its_index(backend, value, count):
    x, matrices = np.zeros((count, 1, 6, 8), "float32"), np.tile(np.eye(2, 3), (count, 1, 1))
    out = generate.blank(x.shape, x.dtype)
    backend(wf.warp_affine, x, matrix=matrices, out=np.zeros_like(x))  # A cached plan must not skip the check.
    matrices[count - 3, 0, 0] = value
    with pytest.raises(ValueError, match=rf"matrix\[{count - 3}\]"):
        backend(wf.warp_affine, x, matrix=matrices, out=out)
    assert (out.base == generate.POISON).all()


def test_a_float_is_refused_even_after_the_equal_integer(backend):
    backend(wf.roll, np.zeros(5), 2)
    with pytest.raises(EITHER, match="shift"):
        backend(wf.roll, np.zeros(5), 2.0)


@pytest.mark.parametrize(
    ("operation", "changes"),
    [
        ("pad", {"pad_width": 2**62}),
        ("pad", {"pad_width": 10**30}),
        ("unfold", {"dilation": 2**63}),
        ("fold", {"size": (2**32 + 6, 2**32 + 8)}),
        ("warp_affine", {"size": (2**32, 2**32)}),  # The product wraps to zero in 64 bits.
    ],
    ids=str,
)
def test_overflowing_sizes(backend, operation, changes):
    shape, good = GOOD[operation]
    with pytest.raises((ValueError, MemoryError)):
        backend(getattr(wf, operation), np.zeros(shape, "float32"), **good | changes)


@pytest.mark.backends(*GPU)
def test_a_square_matrix_must_be_on_the_host(backend):
    with pytest.raises(EITHER, match="matrix"):
        backend(wf.warp_affine, np.zeros(IMAGES, "float32"), np.eye(3))
