"""JAX arrays, eagerly and under `jit`: results, operands of other libraries, and errors."""

import os
import subprocess
import sys

import numpy as np
import pytest

import warpfold as wf
from tests.compare import assert_close, assert_same
from tests.jax_setup import MATRICES, jax, noise, put_fixture  # noqa: F401
from tests.samples import each_operation

jnp = jax.numpy
XLA_ERRORS = jax.errors.JaxRuntimeError, ValueError  # the second, where JAX runs a small call at once
SINGULAR = [[1, 2, 0], [2, 4, 0]]


@wf.fuse
def preprocess(images, matrices, mean):
    y = wf.warp_affine(images.astype("float32"), matrices, (8, 12), channels_last=True)
    y = (y - mean) / [58.0, 57.0, 56.0]
    return wf.rearrange(y, "n (h a) (w b) c -> n (h w) (c a b)", a=4, b=4), wf.unfold(y, (3, 3), channels_last=True)


@each_operation
def test_operations_eagerly_and_jitted(put, rng, sample):
    x = sample.input(rng)
    for function in (sample.call, jax.jit(sample.call)):
        result = function(put(x))
        assert isinstance(result, jax.Array) and result.devices() == put(x).devices()
        assert_same(np.asarray(result), sample.expected(x))


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "complex64", "int64"])
def test_moves_keep_the_bits_of_any_dtype(put, rng, dtype):
    x = rng.integers(0, 2 if dtype == "bool" else 256, (5, 7 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    with jax.enable_x64(dtype == "int64"):
        assert_same(np.asarray(wf.permute(put(x))), x.T.copy())


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_arrays(put, shape):
    x = np.full(shape, 2, np.float32)
    assert_same(np.asarray(wf.permute(put(x))), x.T.copy())
    assert_same(np.asarray(wf.pad(put(x), 1, fill=5)), np.pad(x, 1, constant_values=5) if shape else x)


def test_a_fused_function_with_constants_temporaries_and_two_results(put, rng):
    arrays = rng.integers(0, 256, (2, 9, 11, 3), np.uint8), MATRICES.astype("float32"), noise(rng, 3)
    for function in (preprocess, jax.jit(preprocess)):
        results = function(*map(put, arrays))
        assert type(results) is tuple
        for result, expected in zip(results, preprocess(*arrays), strict=True):
            assert_close(np.asarray(result), expected, atol=1e-3)


def test_the_kernel_is_one_custom_call_between_xlas_own(put, rng):
    x = noise(rng, (700, 900))
    function = jax.jit(lambda x: wf.roll((x * 2).T, 3, 1).T + 1)
    assert function.lower(put(x)).as_text().count("custom_call @warpfold") == 1
    assert_same(np.asarray(function(put(x))), np.roll(x * 2, 3, 0) + 1)


def test_loops_donation_and_disabled_jit(put, rng):
    x = noise(rng, (6, 50))
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 5, lambda _, y: wf.roll(y, 1, 1), x), donate_argnums=0)
    assert_same(np.asarray(loop(put(x.copy()))), np.roll(x, 5, 1))
    with jax.disable_jit():
        assert_same(np.asarray(wf.roll(put(x), 1, 1)), np.roll(x, 1, 1))


def test_subnormal_numbers_survive_xlas_threads(put):
    x = np.full((600, 1000), 1e-40, np.float32)
    assert_same(np.asarray(wf.fuse(lambda x: x + x)(put(x))), x + x)


def test_a_float64_host_matrix_keeps_its_precision_without_x64(put):
    x = (np.arange(300_000) % 2).astype("float32")[None]
    matrix = [[1, 0, 299_000.01], [0, 1, 0]]  # as a float32, the shift is whole
    for function in (wf.warp_affine, lambda x, m, *a, **k: jax.jit(lambda x: wf.warp_affine(x, m, *a, **k))(x)):
        assert function(put(x), matrix, (1, 4), inverse=True)[0, 0] == pytest.approx(0.01, abs=2**-12)


def test_a_new_host_matrix_compiles_nothing(put, rng, caplog):
    x = noise(rng, (2, 1, 9, 13))
    with jax.log_compiles():
        wf.warp_affine(put(x), MATRICES)
        assert "Compiling" in caplog.text
        caplog.clear()
        result = wf.warp_affine(put(x), MATRICES * 1.1)
    assert "Compiling" not in caplog.text
    assert_close(np.asarray(result), wf.warp_affine(x, MATRICES * 1.1), atol=1e-3)


def test_a_host_operand_may_change_as_soon_as_the_call_returns(put, rng):
    x, scale = noise(rng, (500, 1024)), np.full(1024, 2, np.float32)
    result = wf.fuse(lambda x, scale: x * scale)(put(x), scale)
    scale[:] = 0
    assert_same(np.asarray(result), x * 2)


def test_matrices_in_host_memory_are_checked(put):
    x, on_cpu = put(np.ones((4, 5), np.float32)), jax.device_put(np.float32(SINGULAR), jax.devices("cpu")[0])
    for matrix in (SINGULAR, on_cpu):
        for function in (wf.warp_affine, lambda x, matrix: jax.jit(lambda x: wf.warp_affine(x, matrix))(x)):
            with pytest.raises(ValueError, match="singular"):
                function(x, matrix)
    assert_same(np.asarray(wf.warp_affine(x, jax.device_put(np.eye(3), on_cpu.device))), np.asarray(x))


def test_a_traced_matrix_is_not_checked_and_may_not_be_square(put):
    x, warp = put(np.ones((4, 5), np.float32)), jax.jit(lambda x, matrix: wf.warp_affine(x, matrix, fill=7))
    assert (warp(x, put(np.float32(SINGULAR))) == 7).all()
    with pytest.raises(ValueError, match=r"warp_affine: a square matrix .* traces it"):
        warp(x, jnp.eye(3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_numpy_image_with_a_traced_matrix_gives_a_jax_array(put, rng, dtype):
    x, matrix = noise(rng, (13, 9), dtype).T, MATRICES[0].astype("float32")
    result = jax.jit(lambda matrix: wf.warp_affine(x, matrix))(put(matrix))
    assert_close(np.asarray(result), wf.warp_affine(x, matrix), atol=1e-3, dtype=np.float32)


def test_a_numpy_image_with_a_concrete_jax_matrix_stays_numpy(put, rng):
    x, matrix = noise(rng, (9, 13)), MATRICES[0].astype("float32")
    if put(matrix).device.platform != "cpu":
        with pytest.raises(ValueError, match="JAX array on a GPU"):
            wf.warp_affine(x, put(matrix))
        return
    out = np.empty_like(x)
    assert type(wf.warp_affine(x, put(matrix))) is np.ndarray and wf.warp_affine(x, put(matrix), out=out) is out
    assert_same(out, wf.warp_affine(x, matrix))


def test_out_is_refused(put):
    host = np.ones(4, np.float32)
    for x, out in [(put(host), put(host)), (put(host), host), (host, put(host))]:
        with pytest.raises(TypeError, match=r"roll: out= .* immutable"):
            wf.roll(x, 1, out=out)


def test_dtypes_that_cannot_be_read_or_held(put):
    with pytest.raises(TypeError, match=r"flip: dtype key.*key_data"):
        jax.jit(wf.flip)(jax.random.split(jax.random.key(0)))
    with pytest.raises(TypeError, match=r"flip: .* int4 .* cast"):
        wf.flip(jnp.zeros(4, jnp.int4))
    with pytest.raises(TypeError, match=r"float64.* jax_enable_x64"):
        wf.fuse(lambda x: x.astype("float64"))(jnp.zeros(4))


def test_other_platforms_and_symbolic_shapes_are_refused():
    flip = jax.jit(wf.flip)
    with pytest.raises(TypeError, match=r"flip: .* tpu; .* NVIDIA"):
        flip.trace(np.zeros(4, np.float32)).lower(lowering_platforms=("tpu",))
    with pytest.raises(TypeError, match=r"flip: .* symbolic"):
        flip.trace(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32))


def test_a_failure_in_the_handler_fails_the_computation(put, monkeypatch):
    def fail(*_):
        raise MemoryError("no room")

    x = put(np.zeros(37, np.float32))
    wf.flip(x).block_until_ready()
    monkeypatch.setattr("warpfold.arrays.jax.custom_call._prepared", fail)
    with pytest.raises(XLA_ERRORS, match="warpfold: MemoryError: no room"):
        wf.flip(x).block_until_ready()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_in_the_handler_fails_the_computation(put, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    x = put(np.zeros(37, np.float32))
    wf.flip(x).block_until_ready()
    monkeypatch.setattr("warpfold.arrays.jax.custom_call._prepared", interrupt)
    with pytest.raises(XLA_ERRORS, match="interrupted"):
        wf.flip(x).block_until_ready()


def test_explain(put):
    x, plans = put(np.zeros((2, 3, 9, 13), np.float32)), []
    plans.append(wf.explain(wf.warp_affine, x, MATRICES))
    jax.make_jaxpr(lambda x: plans.append(wf.explain(wf.warp_affine, x, MATRICES)))(x)
    for plan in plans:
        assert len(plan.kernels) == 1 and plan.device == ("the CPU" if x.device.platform == "cpu" else "GPU 0")


CACHED = """
import sys, jax, numpy as np, warpfold as wf
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
x = jax.device_put(np.arange(5))
results = {shift: wf.roll(x, shift).tolist() for shift in map(int, sys.argv[1:])}
print(results[1], results[2], sum(hits))
y = jax.device_put(np.ones((8000, 8000), np.float32))
for _ in range(20):  # still running when Python exits
    y = wf.permute(y)
"""


def test_the_persistent_cache_serves_another_process_and_exits_are_clean(tmp_path):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
    }
    for shifts, hits in ("12", 0), ("21", 2):
        command = [sys.executable, "-c", CACHED, *shifts]
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=120)
        assert output.stdout.strip() == f"[4, 0, 1, 2, 3] [3, 4, 0, 1, 2] {hits}"


def test_the_benchmark_runs(capsys):
    pytest.importorskip("benchmarks.jitted").main(["small-warp", "--rounds", "1"])
    assert capsys.readouterr().out.splitlines()[1].startswith("small-warp")
