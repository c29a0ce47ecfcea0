"""Derivatives of recipes, apart from any framework: against differences, and against each other."""

import numpy as np
import pytest

import warpfold as wf
from warpfold.arrays import dispatch
from warpfold.fusion.placeholder import Placeholder
from warpfold.program import text
from warpfold.program.batching import batched
from warpfold.program.derivatives import jvp, vjp
from warpfold.program.recipe import Recipe
from warpfold.program.steps import Input

MATRICES = np.array([[[0.9, 0.31, -0.77], [-0.23, 1.13, 1.37]], [[1.21, -0.4, 2.13], [0.33, 0.71, -1.49]]]) * 2**0.01
VOLUME = np.array([[0.9, 0.21, 0.13, -0.37], [-0.23, 1.1, 0.07, 0.57], [0.11, -0.17, 0.83, 0.29]])
IMAGES = (2, 3, 7, 12)


def warp(**options):
    return lambda x, m: wf.warp_affine(x, m, (6, 8), channels_last=False, **options)


# A function, and for each input its shape or its value.
CASES = {
    "moves": (lambda x: wf.roll(wf.permute(x, (2, 0, 1), conj=True)[1:, ::-1, ::2], 2, 0), (4, 5, 6)),
    "unfold": (lambda x: wf.unfold(x, (3, 2), stride=(2, 1), padding=2, border="reflect", fill=0), IMAGES),
    "pad": (lambda x: wf.pad(wf.pad(x, 2, fill=3), (1, 4), border="edge"), (3, 4)),
    "fold": (lambda x: wf.fold(x, (9,), (3,), stride=2, padding=1, border="wrap", reduce="mean"), (2, 6, 5)),
    "arithmetic": (lambda x, m, s: (x - m) / (s * s + 9) * x, (70, 41, 3), (3,), (41, 1)),
    "linear": (warp(fill=0.5), IMAGES, MATRICES),
    "cubic": (warp(interpolation="cubic", border="symmetric", inverse=True), IMAGES, MATRICES),
    "nearest": (warp(interpolation="nearest", border="edge"), IMAGES, MATRICES[0]),
    "cycled": (warp(cycle=True, border="wrap"), (5, 1, 6, 7), MATRICES),
    "crops": (warp(), (2, 7, 9), MATRICES),
    "volume": (lambda x, m: wf.warp_affine(x, m, border="reflect", channels_last=True), (5, 6, 7, 2), VOLUME),
}


def noise(rng, like):
    values = rng.standard_normal(like.shape)
    return (values + 1j * rng.standard_normal(like.shape) if like.dtype.kind == "c" else values).astype(like.dtype)


def traced(rng, name, dtype):
    function, *given = CASES[name]
    arrays = [noise(rng, np.empty(each, dtype)) if isinstance(each, tuple) else each for each in given]
    inputs = tuple(Input(x.shape, x.dtype, ()) for x in arrays)
    return Recipe(name, inputs, (function(*map(Placeholder, inputs)).step,), True), arrays


def run(backend, recipe, *arrays):
    results = dispatch.run(text.dumps(recipe)[0], [backend.to_library(x) for x in arrays])
    return [backend.to_numpy(result) for result in results]


def check_derivatives(backend, rng, recipe, arrays):
    varied, step = range(len(arrays)), 1e-7
    tangents, cotangents = [noise(rng, x) for x in arrays], [noise(rng, y) for y in recipe.outputs]
    pushed = run(backend, jvp(recipe, varied), *arrays, *tangents)
    after, before = (run(backend, recipe, *[x + h * t for x, t in zip(arrays, tangents)]) for h in (step, -step))
    for tangent, a, b in zip(pushed, after, before):
        np.testing.assert_allclose(tangent, (a - b) / (2 * step), atol=1e-5 * (1 + abs(tangent).max()))
    pulled = run(backend, vjp(recipe, varied), *arrays, *cotangents)
    forward, backward = (
        sum((a * b).sum().real for a, b in zip(*pair)) for pair in [(pushed, cotangents), (pulled, tangents)]
    )
    assert forward == pytest.approx(backward, rel=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_tangents_match_differences_and_cotangents_are_their_transpose(backend, rng, name):
    check_derivatives(backend, rng, *traced(rng, name, np.float64))


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("name", ["moves", "arithmetic", "fold", "linear"])
def test_complex_values(backend, rng, name):
    check_derivatives(backend, rng, *traced(rng, name, np.complex128))


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("name", ["moves", "unfold", "arithmetic", "linear", "cubic"])
def test_second_derivatives(backend, rng, name):
    recipe, arrays = traced(rng, name, np.float64)
    check_derivatives(backend, rng, vjp(recipe, range(len(arrays))), [*arrays, noise(rng, recipe.outputs[0])])


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("name", CASES)
def test_a_batch_equals_its_members(backend, rng, name):
    recipe, arrays = traced(rng, name, np.float64)
    recipe, cotangents = vjp(recipe, [0]), [noise(rng, recipe.outputs[0]) for _ in range(2)]
    (together,) = run(backend, batched(recipe, [None] * len(arrays) + [1], 2), *arrays, np.stack(cotangents, 1))
    np.testing.assert_allclose(together, [run(backend, recipe, *arrays, each)[0] for each in cotangents], atol=1e-12)


def test_a_non_finite_cotangent_reaches_only_its_own_taps(backend, rng):
    recipe, arrays = traced(rng, "linear", np.float32)
    cotangent = noise(rng, recipe.outputs[0])
    cotangent[0, 0, 3, 4] = 0
    (expected,) = run(backend, vjp(recipe, [0]), *arrays, cotangent)
    cotangent[0, 0, 3, 4] = np.inf
    (gradient,) = run(backend, vjp(recipe, [0]), *arrays, cotangent)
    assert np.isposinf(gradient).sum() == 4
    np.testing.assert_array_equal(gradient[np.isfinite(gradient)], expected[np.isfinite(gradient)])


ODD_MATRICES = [
    [[1, 0, 0], [0, 1, 0]],
    [[0, 1, -0.5], [-1, 0, 6]],
    [[0, 0, 2.25], [0, 0, 3]],  # every sample on one spot
    [[0.5, 0.25, 1], [1, 0.5, -2]],  # all on one line
    [[0, 0.7, 0], [0, -0.3, 4]],
    [[0.3, 0, 1], [1e-9, 0, 2]],
    [[0.5, 0.25, 1], [1, 0.5 + 1e-12, -2]],
    [[2.0**80, -(2.0**80), 0], [0, 1, 0]],  # only the diagonal stays in the image
    [[1e308, 0, 0], [0, 1e308, 0]],
    [[1e308, -0.37, 5.8], [-0.57, 0.21, 1.3]],
    [[1e-310, 0, 1], [0, 1, 1e9]],
    [[0.1, 0.02, 3], [-0.02, 0.1, 3]],
    [[3.1, 1.7, -9], [-1.7, 3.1, 2]],
]


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("dtype", "channels", "last"), [("float32", 3, False), ("complex128", 1, False), ("f4", 6, True)]
)
def test_the_gradient_is_the_transpose_for_degenerate_matrices(backend, rng, interpolation, dtype, channels, last):
    matrices, source, size = np.concatenate([ODD_MATRICES, rng.normal(0, 1, (8, 2, 3))]), (9, 7), (11, 13)
    options = {"size": size, "inverse": True, "interpolation": interpolation}
    one_hot = np.eye(63, dtype=np.finfo(dtype).dtype).reshape(63, *source)
    weights = backend(wf.warp_affine, one_hot, matrices, channels_last=False, **options)
    shape = (len(matrices), *source, channels) if last else (len(matrices), channels, *source)
    x, m = Input(shape, np.dtype(dtype), ()), Input(matrices.shape, matrices.dtype, ())
    y = wf.warp_affine(Placeholder(x), Placeholder(m), channels_last=last, **options).step
    cotangent = noise(rng, y)
    (gradient,) = run(
        backend, vjp(Recipe("warp", (x, m), (y,), True), [0]), np.zeros(shape, dtype), matrices, cotangent
    )
    expected = np.einsum("nsyx,nyxc->nsc" if last else "nsyx,ncyx->ncs", weights, cotangent)
    np.testing.assert_allclose(gradient, expected.reshape(shape), atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "last"), [("float32", False), ("float32", True), ("float64", False)])
def test_a_matrixs_gradient_is_the_sum_of_its_channels(backend, rng, dtype, last):
    """A few channels are summed as they are sampled. One matrix serves both images, which are in reverse order."""

    def gradient(images, cotangent):
        x, m = Input(images.shape, images.dtype, ()), Input((2, 3), MATRICES.dtype, ())
        y = wf.warp_affine(Placeholder(x)[::-1], Placeholder(m), channels_last=last).step
        return run(backend, vjp(Recipe("warp", (x, m), (y,), True), [1]), images, MATRICES[0], cotangent)[0]

    axis = -1 if last else 1
    images, cotangent = rng.standard_normal((2, 2, 21, 37, 3) if last else (2, 2, 3, 21, 37)).astype(dtype)
    expected = sum(map(gradient, np.split(images, 3, axis), np.split(cotangent, 3, axis)))
    np.testing.assert_allclose(gradient(images, cotangent), expected, atol=1e5 * np.finfo(dtype).eps)
