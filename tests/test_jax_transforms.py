"""JAX's transformations: derivatives of any order, and `vmap`. `test_derivatives` proves the rules themselves."""

import numpy as np
import pytest

import warpfold as wf
from tests.compare import assert_close, assert_same
from tests.jax_setup import MATRICES, jax, noise, put_fixture  # noqa: F401
from tests.test_derivatives import CASES

jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads


def arrays_of(rng, name, dtype):
    function, *given = CASES[name]
    return wf.fuse(function), [noise(rng, each, dtype) if isinstance(each, tuple) else each for each in given]


@pytest.mark.parametrize(
    ("name", "dtype", "order"),
    [
        ("moves", "complex128", 2),
        ("unfold", "float64", 2),
        ("fold", "float64", 1),
        ("arithmetic", "complex128", 1),
        ("linear", "float64", 1),
        ("nearest", "float64", 1),
    ],
)
def test_derivatives_match_differences(put, rng, name, dtype, order):
    function, arrays = arrays_of(rng, name, dtype)
    with jax.enable_x64():
        check_grads(lambda *arrays: function(*map(put, arrays)), arrays, order, eps=1e-7, atol=1e-4, rtol=1e-4)


def test_a_hessian_through_the_matrix(put, rng):
    with jax.enable_x64():
        x, matrix, direction = put(noise(rng, (7, 9), "float64")), put(MATRICES[0]), noise(rng, (2, 3), "float64")
        slope = jax.jit(jax.grad(lambda m: (wf.warp_affine(x, m, inverse=True) ** 2).sum()))
        expected = (slope(matrix + 1e-7 * direction) - slope(matrix - 1e-7 * direction)) / 2e-7
        np.testing.assert_allclose(jnp.tensordot(jax.jit(jax.jacfwd(slope))(matrix), direction), expected, rtol=1e-4)


def test_a_training_step_matches_its_plain_twin(put, rng):
    @wf.fuse
    def windows(x, scale):
        return wf.rearrange(wf.roll(x * scale, (-2, -2), (1, 2)), "n (h a) (w b) c -> (n h w) (a b) c", a=4, b=4)

    def plain(x, scale):
        return jnp.roll(x * scale, (-2, -2), (1, 2)).reshape(2, 2, 4, 2, 4, 3).swapaxes(2, 3).reshape(8, 16, 3)

    def step(layer):
        return jax.jit(jax.value_and_grad(lambda *arrays: (jnp.tanh(layer(*arrays)) * weights).sum(), (0, 1)))(*arrays)

    *arrays, weights = [put(noise(rng, shape)) for shape in [(2, 8, 8, 3), (3,), (8, 16, 3)]]
    for layer in (windows, jax.checkpoint(windows)):
        for ours, theirs in zip(jax.tree.leaves(step(layer)), jax.tree.leaves(step(plain)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_gradients_without_x64_agree_with_float64_and_repeat_exactly(put, rng):
    x, matrices = noise(rng, (2, 3, 40, 50)), MATRICES.astype("float32")
    gradients = jax.grad(lambda x, m: (wf.warp_affine(x, m, border="edge") ** 2).sum(), (0, 1))
    first, second = (jax.device_get(gradients(put(x), put(matrices))) for _ in range(2))
    with jax.enable_x64():
        wide = jax.device_get(gradients(put(x.astype("float64")), put(matrices.astype("float64"))))
    for a, b, expected in zip(first, second, wide):
        assert_same(a, b)
        assert_close(a, expected, atol=1e-3 * abs(expected).max(), dtype=np.float32)


def test_a_gradient_beside_a_host_matrix_is_the_adjoint(put, rng):
    x, cotangent = (put(noise(rng, (2, 3, 9, 13))) for _ in range(2))
    y, pull_back = jax.vjp(lambda x: wf.warp_affine(x, MATRICES), x)
    np.testing.assert_allclose((pull_back(cotangent)[0] * x).sum(), (y * cotangent).sum(), rtol=1e-4)


def test_a_move_saves_nothing_and_transposes_to_its_adjoint(put, rng):
    x, cotangent = put(noise(rng, (1, 2, 5, 6), "bfloat16")), put(noise(rng, (1, 18, 12), "bfloat16"))
    _, pull_back = jax.vjp(lambda x: wf.unfold(x, 3), x)
    assert not jax.tree.leaves(pull_back)
    for transposed in (pull_back, jax.linear_transpose(lambda x: wf.unfold(x, 3), x)):
        assert_same(np.asarray(transposed(cotangent)[0]), np.asarray(wf.fold(cotangent, (5, 6), 3)))


def test_integer_unused_and_constant_parts_have_no_derivative(put, rng):
    @wf.fuse
    def parts(x, y, labels):
        return wf.flip(x), wf.flip(y), x.astype("int32"), wf.flip(labels)

    def loss(x, y, labels):
        first, _, whole, flipped = parts(x, y, labels)
        return (first * flipped).sum() + whole.sum()

    x, labels = put(noise(rng, 5)), put(np.arange(5))
    dx, dy, dlabels = jax.grad(loss, (0, 1, 2), allow_int=True)(x, x, labels)
    assert dx.tolist() == [0, 1, 2, 3, 4] and not dy.any() and dlabels.dtype == jax.dtypes.float0


def test_a_result_that_nothing_reads_is_not_computed(put):
    pair = wf.fuse(lambda x: (wf.flip(x), wf.pad(x, 100)))
    first, x = jax.jit(lambda x: pair(x)[0]), put(np.arange(5))
    assert "205" not in first.lower(x).as_text() and first(x).tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("axes", [(1, None), (None, 0), (2, 1)])
def test_vmap(put, rng, axes):
    members = noise(rng, (2, 3, 9, 13)), MATRICES.astype("float32")
    arrays = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in zip(members, axes)]
    result = jax.vmap(wf.warp_affine, axes)(*map(put, arrays))
    expected = wf.warp_affine(*[x[0] if axis is None else x for x, axis in zip(members, axes)])
    assert_close(np.asarray(result), expected, atol=1e-3)


def test_gradients_for_each_example_under_nested_vmaps(put, rng):
    x = put(noise(rng, (2, 3, 8)))
    ours, theirs = (
        jax.jit(jax.vmap(jax.vmap(jax.grad(lambda row, pad=pad: (pad(row) ** 3).sum()))))(x)
        for pad in (lambda row: wf.pad(row, 3, border="reflect"), lambda row: jnp.pad(row, 3, "reflect"))
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
