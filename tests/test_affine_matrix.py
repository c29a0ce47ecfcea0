import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.compare import assert_close, assert_same


def test_default_is_the_identity():
    assert_close(wf.affine_matrix((30, 50)), np.eye(2, 3))


@pytest.mark.parametrize(("angle", "scale"), [(30, 1), (-112.5, 0.7), (400, 2)])
def test_equals_opencv(angle, scale):
    cv2 = pytest.importorskip("cv2")
    expected = cv2.getRotationMatrix2D((24.5, 14.5), angle, scale)
    assert_close(wf.affine_matrix((30, 50), angle=angle, scale=scale), expected, atol=1e-12)


def test_scales_then_shears_then_rotates_then_translates():
    cos, sin, tan = np.cos(np.radians(35)), np.sin(np.radians(35)), np.tan(np.radians(20))
    linear = np.array([[cos, sin], [-sin, cos]]) @ [[1, tan], [0, 1]] @ np.diag([2, 0.5])
    offset = np.array([39.5, 9.5]) + np.array([3, -7]) - linear @ [24.5, 14.5]
    result = wf.affine_matrix((30, 50), (20, 80), angle=35, scale=(2, 0.5), shear=20, translate=(3, -7))
    assert_close(result, np.column_stack([linear, offset]), atol=1e-12)


@pytest.mark.parametrize("turns", [-1, 1, 2, 3, 4, 4001])
def test_quarter_turns_are_exact(turns):
    matrix = wf.affine_matrix((30, 51), angle=90 * turns)
    assert_close(matrix[:, :2], np.linalg.matrix_power(np.array([[0.0, 1], [-1, 0]]), turns % 4))
    assert_close(2 * matrix[:, 2], np.rint(2 * matrix[:, 2]))


def test_a_quarter_turn_is_rot90(backend, rng):
    x = generate.numbers(rng, (30, 51), "float32")
    assert_same(backend(wf.warp_affine, x, wf.affine_matrix((30, 51), (51, 30), angle=90), (51, 30)), np.rot90(x))


@pytest.mark.parametrize("form", [list, np.array], ids=["list", "array"])
@pytest.mark.parametrize(
    "stacked",
    [
        {"angle": [10, 90, -45]},
        {"angle": [10]},
        {"shear": [5, 0, -20]},
        {"scale": [2, 3]},  # Two matrices: only a tuple means (x, y).
        {"scale": [(1, 2), (3, 4), (5, 6)]},
        {"translate": [(1, 2), (3, 4)]},
        {"angle": [10, 20], "scale": [(1, 2), (3, 4)], "shear": [3, 4], "translate": [(5, 6), (7, 8)]},
    ],
    ids=str,
)
def test_stacks(stacked, form):
    shared = {"angle": 15, "scale": (1.5, 0.5), "shear": 8, "translate": (2, 1)}
    rows = [dict(zip(stacked, values)) for values in zip(*stacked.values())]
    expected = np.stack([wf.affine_matrix((30, 50), **shared | row) for row in rows])
    result = wf.affine_matrix((30, 50), **shared | {name: form(values) for name, values in stacked.items()})
    assert_close(result, expected, atol=1e-12)


@pytest.mark.parametrize("translate", [(3, 4), [3, 4], np.array([3, 4])], ids=["tuple", "list", "array"])
def test_a_translate_of_length_two_is_one_shift(translate):
    assert wf.affine_matrix((30, 50), translate=translate).tolist() == [[1, 0, 3], [0, 1, 4]]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("size", {"size": (3, 4, 5)}),
        ("out_size", {"out_size": (-3, 4)}),
        ("angle", {"angle": np.zeros((2, 2))}),
        ("scale", {"scale": np.ones((2, 3))}),
        ("translate", {"translate": (1, 2, 3)}),
        ("angle|shear", {"angle": [1, 2], "shear": [1, 2, 3]}),
    ],
)
def test_errors(name, arguments):
    with pytest.raises((ValueError, TypeError), match=name) as error:
        wf.affine_matrix(**{"size": (30, 50)} | arguments)
    assert "affine_matrix" in str(error.value)
