"""Arrays on four CPU devices: `shard_map`, and meshes with explicit or automatic axes."""

import re

import numpy as np
import pytest

import warpfold as wf
from tests.compare import assert_close, assert_same
from tests.jax_setup import MATRICES, jax, noise

P, AxisType = jax.sharding.PartitionSpec, jax.sharding.AxisType
STACK = np.concatenate([MATRICES, MATRICES * 1.1]).astype("float32")


@wf.fuse
def windows(x):
    return wf.rearrange(wf.roll(x, (-1, -1), (2, 3)), "n c (h a) (w b) -> (n h w) (a b) c", a=4, b=4)


@pytest.fixture(params=[AxisType.Explicit, AxisType.Auto], ids=["explicit", "auto"])
def mesh(request):
    with jax.enable_x64(False):
        yield jax.make_mesh((2, 2), ("a", "b"), (request.param,) * 2, devices=jax.devices("cpu"))


def spread(mesh, x, *spec):
    return jax.device_put(x, jax.NamedSharding(mesh, P(*spec)))


def communicates(function, *arrays):
    return bool(re.search("all-gather|all-to-all|all-reduce|collective", function.lower(*arrays).compile().as_text()))


@pytest.mark.parametrize(
    ("function", "spec", "result_spec"),
    [
        (windows, ("a", "b"), ("a", None, "b")),
        (lambda x: wf.unfold(x, 3, padding=1, border="reflect"), ("a", "b"), ("a", "b")),
        (lambda x: wf.permute(x, (3, 2, 1, 0)), (None, None, ("a", "b")), (None, ("a", "b"))),
        (lambda x: wf.warp_affine(x, MATRICES[0]), ("b", "a"), ("b", "a")),
    ],
    ids=["windows", "unfold", "permute", "warp"],
)
def test_axes_that_are_not_mixed_stay_sharded(mesh, rng, function, spec, result_spec):
    x = noise(rng, (4, 2, 8, 12))
    sharded, jitted = spread(mesh, x, *spec), jax.jit(function)
    assert not communicates(jitted, sharded)
    for result in (function(sharded), jitted(sharded)):
        assert result.sharding.is_equivalent_to(jax.NamedSharding(mesh, P(*result_spec)), result.ndim)
        assert_close(np.asarray(result), function(x), atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [lambda x: wf.roll(x, 3, 0), lambda x: wf.flip(x), lambda x: wf.pad(x, ((0, 0), (1, 1)), border="wrap")],
    ids=["roll", "flip", "pad"],
)
def test_axes_that_are_mixed_are_gathered(mesh, rng, function):
    x = noise(rng, (8, 6))
    assert_same(np.asarray(function(spread(mesh, x, "a", "b"))), function(x))


@pytest.mark.parametrize("matrix", [STACK, STACK[0]], ids=["each", "shared"])
def test_gradients_of_a_sharded_batch(mesh, rng, matrix):
    x = noise(rng, (4, 1, 8, 12))
    gradients = jax.jit(jax.grad(lambda x, m: (wf.warp_affine(x, m, inverse=True) ** 2).sum(), (0, 1)))
    arrays = spread(mesh, x, "a"), spread(mesh, matrix, *["a"] * (matrix.ndim == 3))
    expected = gradients(*jax.device_put((x, matrix), jax.devices("cpu")[0]))
    with jax.set_mesh(mesh):
        assert matrix.ndim == 2 or not communicates(gradients, *arrays)
        for ours, theirs in zip(gradients(*arrays), expected):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def test_a_mesh_axis_that_xla_spreads_over_two_axes(rng):
    x = noise(rng, (8, 6))
    sharded = spread(jax.sharding.Mesh(jax.devices("cpu"), "a"), x, "a")
    result = jax.jit(lambda x: wf.roll(x.reshape(2, 4, 6), 1, 2))(sharded)
    assert_same(np.asarray(result), np.roll(x.reshape(2, 4, 6), 1, 2))
    assert_same(np.asarray(wf.rearrange(sharded, "(a b) c -> b a c", a=2)), x.reshape(2, 4, 6).swapaxes(0, 1))


def test_vmap_over_a_sharded_axis(mesh, rng):
    x = noise(rng, (4, 6, 5))
    function = jax.jit(jax.vmap(lambda x: wf.roll(x, 2, 1)))
    assert not communicates(function, spread(mesh, x, "a"))
    assert_same(np.asarray(function(spread(mesh, x, "a", "b"))), np.roll(x, 2, 2))


def test_the_compilation_cache_can_tell_sharded_recipes_apart(mesh):
    x = spread(mesh, np.zeros((4, 6), np.float32), "a")
    texts = [jax.jit(lambda x, shift=shift: wf.roll(x, shift, 1)).lower(x).as_text() for shift in (1, 2)]
    assert len({re.sub(r'backend_config = "\d+"', "", text) for text in texts}) == 2  # less the process's addresses


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_sums_the_gradient_of_a_shared_operand(mesh, rng, check_vma):
    x, scale = noise(rng, (4, 6)), noise(rng, 6)
    layer = wf.fuse(lambda x, scale: wf.flip(x * scale, 0))
    mapped = jax.shard_map(layer, mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"), check_vma=check_vma)
    arrays = spread(mesh, x, "a"), spread(mesh, scale)
    with jax.set_mesh(mesh):
        assert_same(np.asarray(mapped(*arrays)), (x * scale)[[1, 0, 3, 2]])
        dx, dscale = jax.jit(jax.grad(lambda *arrays: mapped(*arrays).sum(), (0, 1)))(*arrays)
    np.testing.assert_allclose(dx, np.broadcast_to(scale, x.shape))
    np.testing.assert_allclose(dscale, x.sum(0), rtol=1e-5)


def test_shard_map_over_some_axes_with_a_host_matrix(mesh, rng):
    x = noise(rng, (4, 2, 8, 12))
    mapped = jax.shard_map(
        lambda x: wf.warp_affine(x, MATRICES[0]), mesh=mesh, in_specs=P("a"), out_specs=P("a"), axis_names={"a"}
    )
    assert_close(np.asarray(jax.jit(mapped)(spread(mesh, x, "a", "b"))), wf.warp_affine(x, MATRICES[0]), atol=1e-5)


def test_a_result_stays_on_the_device_of_its_array():
    device = jax.devices("cpu")[2]
    result = wf.warp_affine(jax.device_put(np.ones((4, 5), np.float32), device), np.eye(3))
    assert result.devices() == {device} and (result == 1).all()
    assert wf.pad(jax.device_put(np.ones(0, np.float32), device), 1).devices() == {device}
