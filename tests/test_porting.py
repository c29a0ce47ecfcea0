"""The conversions against the libraries that they convert from. test_manual.py runs the rest of the porting page."""

import nibabel
import numpy as np
import pytest
import torch
from nibabel.processing import resample_from_to
from scipy import ndimage
from torch.nn import functional

import warpfold as wf
from tests.compare import assert_close
from warpfold.porting import extract_patches, from_affine_grid, from_nibabel, from_scipy


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("size", "out_size"), [((9, 14), (11, 6)), ((5, 6, 7), (4, 8, 3))])
def test_affine_grid(rng, size, out_size, padding_mode, align_corners):
    x = torch.from_numpy(rng.random((2, 1, *size)))
    theta = torch.from_numpy(rng.normal(size=(2, len(size), len(size) + 1)))
    grid = functional.affine_grid(theta, (2, 1, *out_size), align_corners)
    expected = functional.grid_sample(x, grid, padding_mode=padding_mode, align_corners=align_corners)
    border = {"zeros": "constant", "border": "edge"}.get(padding_mode, "reflect" if align_corners else "symmetric")
    matrix = from_affine_grid(theta, size, out_size, align_corners=align_corners)
    actual = wf.warp_affine(x, matrix, out_size, inverse=True, border=border, channels_last=False)
    torch.testing.assert_close(actual, expected)
    assert_close(
        from_affine_grid(theta.tolist(), size, out_size, align_corners=align_corners), matrix.numpy(), atol=1e-12
    )


def test_theta_keeps_its_gradient(rng):
    theta = torch.from_numpy(rng.normal(size=(2, 2, 3))).requires_grad_()
    assert torch.autograd.gradcheck(lambda theta: from_affine_grid(theta, (9, 14), (11, 6)), theta)


@pytest.mark.parametrize(
    ("rank", "shape"), [(2, (2,)), (2, (2, 2)), (2, (2, 3)), (3, (3,)), (3, (3, 3)), (3, (3, 4)), (3, (4, 4))]
)
@pytest.mark.filterwarnings("ignore:The behavior of affine_transform")
def test_scipy(rng, rank, shape):
    x, matrix, offset = rng.random((5, 6, 7)[:rank]), rng.uniform(0.1, 1, shape), rng.normal(size=rank)
    if shape == (4, 4):
        matrix[3] = 0, 0, 0, 1
    expected = ndimage.affine_transform(x, matrix, offset, order=1, mode="grid-constant")
    assert_close(wf.warp_affine(x, from_scipy(matrix, offset), inverse=True), expected, atol=1e-12)


def test_nibabel(rng):
    source, target = (np.vstack([np.eye(3, 4) + rng.normal(0, 0.2, (3, 4)), (0, 0, 0, 1)]) for _ in range(2))
    volume = rng.random((5, 6, 7))
    expected = resample_from_to(nibabel.Nifti1Image(volume, source), ((8, 4, 6), target), order=1, mode="grid-constant")
    actual = wf.warp_affine(volume, from_nibabel(source, target), (8, 4, 6), inverse=True)
    assert_close(actual, expected.get_fdata(), atol=1e-12)


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
def test_extract_patches(rng, padding):
    """Against XLA, whose padding is TensorFlow's but whose patches are channel-major."""
    lax = pytest.importorskip("tests.jax_setup").jax.lax
    images = rng.random((2, 10, 13, 3), np.float32)
    patches = lax.conv_general_dilated_patches(
        images, (3, 2), (2, 3), padding, rhs_dilation=(1, 2), dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    expected = wf.rearrange(np.asarray(patches), "n h w (c k) -> n h w (k c)", c=3)
    assert_close(extract_patches(images, [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], padding), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_affine_grid(np.eye(3), (4, 4)), "from_affine_grid: theta"),
        (lambda: from_affine_grid(np.eye(2, 3), (1, 3, 4, 4)), "from_affine_grid: size"),
        (lambda: from_scipy(np.ones(4)), "from_scipy: matrix"),
        (lambda: from_scipy(np.ones((4, 4))), "last row"),
        (lambda: from_scipy(np.eye(2), (1, 2, 3)), "from_scipy: offset"),
        (lambda: from_nibabel(np.eye(3), np.eye(4)), "4×4"),
        (lambda: extract_patches(np.ones((1, 4, 4, 1)), [2, 2], [1] * 4, [1] * 4, "SAME"), "sizes must be"),
        (lambda: extract_patches(np.ones((4, 4, 1)), [1] * 4, [1] * 4, [1] * 4, "SAME"), "images must be"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
