"""Misuse inside a fused function gets an error that says what to do."""

import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.backends import GPU, LIBRARIES

pytestmark = pytest.mark.backends(*LIBRARIES)

X = np.ones((4, 6), "float32")


def cases(**functions):
    return pytest.mark.parametrize("function", functions.values(), ids=list(functions))


@cases(
    right=lambda x, captured: x + captured,
    left=lambda x, captured: captured * x,
    moved=lambda x, captured: x + wf.flip(captured),
    matrix=lambda x, captured: wf.warp_affine(x, captured[:2, :3], inverse=True),
    returned=lambda x, captured: captured,
)
@pytest.mark.backends("numpy", "torch-cpu")
def test_a_captured_array_must_be_an_argument(backend, function):
    captured = backend.to_library(X)
    with pytest.raises(TypeError, match="argument"):
        backend(wf.fuse(lambda x: function(x, captured)), X)


@cases(
    mixed=lambda x: x + x.astype("float64"),
    integers=lambda x: x.astype("int32") + x.astype("int32"),
    integer_and_number=lambda x: x.astype("uint8") / 255,
)
def test_arithmetic_on_the_wrong_dtypes_says_to_cast(backend, function):
    with pytest.raises(TypeError, match=r"cast|astype"):
        backend(wf.fuse(function), X)


@cases(
    ufunc=lambda x: np.sin(x),
    numpy_function=lambda x: np.concatenate([x, x]),
    asarray=lambda x: np.asarray(x),
    branch=lambda x: x if x[0, 0] else x + 1,
    ordering=lambda x: x if x[0, 0] > 0 else x + 1,
    equality=lambda x: x if x[0, 0] == 1 else x + 1,
    number=lambda x: x + float(x[0, 0]),
    power=lambda x: x**2,
    matmul=lambda x: x @ wf.permute(x),
    method=lambda x: x.sum(),
    list_index=lambda x: x[[0, 1]],
    placeholder_index=lambda x: x[x.astype("int64")],
    boolean_index=lambda x: x[True],
    assignment=lambda x: x.__setitem__(0, 1),
    complex_number=lambda x: x * 1j,
    out_inside=lambda x: wf.flip(x, out=x),
    returns_nothing=lambda x: None,
    returns_a_number=lambda x: 3,
)
def test_anything_else_is_a_type_error(backend, function):
    with pytest.raises(TypeError):
        backend(wf.fuse(function), X)


def test_the_message_says_what_is_allowed(backend):
    with pytest.raises(TypeError, match="astype"):
        backend(wf.fuse(lambda x: np.sin(x)), X)


@cases(
    broadcast=lambda x: x + wf.permute(x),
    short_list=lambda x: x * [1, 2],
    reshape=lambda x: x.reshape(5, -1),
    two_unknowns=lambda x: x.reshape(-1, -1),
    zero_step=lambda x: x[::0],
    operation=lambda x: wf.roll(x, 1, 2),
)
def test_bad_shapes(backend, function):
    with pytest.raises(ValueError):
        backend(wf.fuse(function), X)


@cases(past_the_end=lambda x: x[4], before_the_start=lambda x: x[:, -7], too_many=lambda x: x[0, 0, 0])
def test_bad_indices(backend, function):
    with pytest.raises((IndexError, ValueError)):
        backend(wf.fuse(function), X)


@cases(wrong_shape=lambda x: wf.permute(x), wrong_dtype=lambda x: x.astype("int32"), tuple=lambda x: (x, x + 1))
def test_unsuitable_out(backend, function):
    out = generate.blank(X.shape, X.dtype)
    with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
        backend(wf.fuse(function), X, out=out)
    assert (out.base == generate.POISON).all()


def test_a_failed_trace_leaves_eager_calls_working(backend):
    with pytest.raises(ZeroDivisionError):
        backend(wf.fuse(lambda x: wf.roll(x, 1 // 0)), X)
    assert backend(wf.flip, np.arange(3)).tolist() == [2, 1, 0]


def test_a_placeholder_from_another_trace_is_refused(backend):
    leaked = []
    backend(wf.fuse(lambda x: leaked.append(x) or x), X)
    with pytest.raises((TypeError, ValueError)):
        backend(wf.fuse(lambda x: x + leaked[0]), X)


@pytest.mark.backends(*GPU)
def test_a_host_operand_beside_a_gpu_one_is_right_or_refused(backend):
    try:
        result = backend(wf.fuse(lambda a, b: a + b), X, b=2 * X)
    except (TypeError, ValueError) as error:
        assert "device" in str(error)
    else:
        assert (result == 3).all()
