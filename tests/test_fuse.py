"""What a fused function computes, when it is traced and compiled, and how it is explained."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import warpfold as wf
from tests import backends, chains, generate, reference
from tests.backends import LIBRARIES
from tests.compare import assert_close, assert_same, epsilon
from tests.samples import NUDGE, each_operation

libraries = pytest.mark.backends(*LIBRARIES)


def check(backend, chain, *args):
    """For chains whose values are exact."""
    assert_close(backend(chains.fuse(chain), *args), np.asarray(chain(reference, *args)))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *[("uint8", "float16"), ("int16", "bfloat16"), ("uint32", "float32"), ("uint64", "float64")],
        *[("uint8", "bfloat16"), ("int8", "bfloat16"), ("bool", "bfloat16")],
        *[("int64", "int8"), ("int8", "uint32"), ("bool", "float32"), ("int16", "bool"), ("float32", "bool")],
        *[("float32", "float16"), ("float32", "bfloat16"), ("float64", "float16"), ("float64", "float32")],
        *[("float16", "float32"), ("bfloat16", "float32"), ("float32", "complex64"), ("complex128", "complex64")],
    ],
)
@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_casts_are_numpys(backend, rng, source, target):
    backend.require(target)
    x = generate.bits(rng, (20_001,), source)  # With infinities, NaNs, subnormals and ties.
    check(backend, lambda ops, x: x.astype(target), x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrowing_rounds_ties_to_even(backend, dtype):
    backend.require(dtype)
    x = 1 + np.arange(600, dtype="float32") * np.float32(epsilon(dtype) / 2)
    check(backend, lambda ops, x: x.astype(dtype), x)


def test_float_to_integer_truncates(backend):
    check(backend, lambda ops, x: x.astype("int16"), np.linspace(-300, 300, 1001, dtype="float32"))


def test_a_narrow_intermediate_keeps_its_loss(backend, rng):
    check(backend, lambda ops, x: x.astype("uint8").astype("float32"), generate.bits(rng, (300,), "int32"))


def test_an_integer_warp_rounds_and_saturates_before_the_next_step(backend, rng):
    def chain(ops, x):
        return ops.warp_affine(x, NUDGE, inverse=True, interpolation="cubic").astype("float32") * 2

    check(backend, chain, generate.bits(rng, (23, 75), "uint8"))


def test_an_integer_fold_wraps_before_the_next_step(backend, rng):
    check(backend, lambda ops, x: ops.fold(x, (79,), (5,)).astype("float32"), generate.bits(rng, (5, 75), "int8"))


def test_each_fill_sees_only_the_steps_after_it(backend, rng):
    def chain(ops, x):
        return ops.pad(ops.pad(x + 1, 2, fill=5) * 2, 1, fill=-1).astype("float64") - 3

    check(backend, chain, generate.whole_numbers(rng, (5, 70), "float32"))


def test_a_warp_of_a_crop_has_the_crops_borders(backend, rng):
    def chain(ops, x):
        return ops.warp_affine(x[3:20, 70:5:-1], NUDGE, (20, 70), inverse=True, border="reflect")

    check(backend, chain, generate.whole_numbers(rng, (23, 75), "float32"))


@pytest.mark.parametrize("dtype", generate.INEXACT)
def test_arithmetic_broadcasts(backend, rng, dtype):
    def chain(ops, a, b, c):
        return ((a - b) * c + ops.permute(b).conj()[0, 0]) / (c + 3)

    args = [generate.numbers(rng, shape, dtype) for shape in [(2, 5, 70), (5, 1), (70,)]]
    expected = chain(reference, *map(reference.widen, args))
    assert_close(backend(chains.fuse(chain), *args), expected, atol=8 * epsilon(dtype), dtype=np.dtype(dtype))


@libraries
class TestPlaceholders:
    @pytest.fixture
    def x(self, rng):
        return generate.whole_numbers(rng, (4, 6, 3), "float32")

    def test_attributes(self, backend, x):
        seen = []

        @wf.fuse
        def function(x):
            y = wf.permute(x).astype("float64")
            seen.append((x.shape, x.ndim, x.dtype, y.shape, y.dtype))
            return y

        backend(function, x)
        assert seen == [((4, 6, 3), 3, np.dtype("float32"), (3, 6, 4), np.dtype("float64"))]

    @pytest.mark.parametrize(
        "index",
        [(), 1, (..., -1), (None, ..., None), np.s_[::-1, 1:99], np.s_[:, -99:-1:2], np.s_[3:1], (1, 2, np.int64(0))],
        ids=str,
    )
    def test_indexing(self, backend, x, index):
        check(backend, lambda ops, x: x[index], x)

    def test_reshape_takes_a_tuple_or_integers(self, backend, x):
        check(backend, lambda ops, x: x.reshape(2, -1).reshape((9, 8)), x)

    @pytest.mark.parametrize("dtype", [np.float16, np.dtype("float16"), ml_dtypes.bfloat16], ids=str)
    def test_astype_takes_numpy_spellings(self, backend, x, dtype):
        backend.require(dtype)
        check(backend, lambda ops, x: x.astype(dtype), x)

    def test_numbers_and_lists_adopt_the_dtype(self, backend, x):
        result = backend(wf.fuse(lambda x: 2 * ([1, 2, 3] - x) / [1, 2, 4] + 0.5), x.astype("float16"))
        assert_close(result, (2 * ([1, 2, 3] - x) / [1, 2, 4] + 0.5).astype("float16"))

    def test_a_number_may_be_divided(self, backend, x):
        assert_close(backend(wf.fuse(lambda x: 3 / x), x), 3 / x, rtol=1e-6)

    def test_a_tuple_of_results(self, backend, x):
        results = backend(wf.fuse(lambda x: (wf.flip(x, 0), x, x.astype("int32"))), x)
        assert isinstance(results, tuple)
        for result, expected in zip(results, (x[::-1], x, x.astype("int32")), strict=True):
            assert_same(result, expected)

    def test_a_fused_function_inside_another(self, backend, x):
        inner = wf.fuse(lambda x: wf.flip(x, 0))
        outer = wf.fuse(lambda x: inner(x) + 1)
        assert_same(backend(outer, x), x[::-1] + 1)
        assert len(backend.explain(outer, x).kernels) == 1

    def test_arrays_by_keyword(self, backend, x):
        fused = wf.fuse(lambda a, *, b: a - b)
        assert_same(backend(lambda a, b: fused(a, b=b), x, 3 * x), -2 * x)

    def test_one_array_twice_then_two_arrays(self, backend, x):
        fused = wf.fuse(lambda a, b: a + b)
        assert_same(backend(lambda a: fused(a, a), x), 2 * x)
        assert_same(backend(fused, x, 2 * x), 3 * x)

    def test_out_may_be_any_argument(self, backend, x):
        other = 2 * x
        expected = x + other[::-1]
        assert_same(backend(wf.fuse(lambda a, b: a + wf.flip(b, 0)), x, other, out=other), expected)

    def test_a_host_matrix_is_an_argument_not_a_constant(self, backend, x):
        fused = wf.fuse(lambda x, matrix: wf.warp_affine(x, matrix, border="wrap", channels_last=True) + 1)
        for shift in (1, 2):
            assert_close(backend(fused, x, matrix=np.array([[1.0, 0, shift], [0, 1, 0]])), np.roll(x, shift, 1) + 1)
        with pytest.raises(ValueError, match="matrix"):
            backend(fused, x, matrix=np.zeros((2, 3)))


@libraries
class TestTracing:
    def test_once_for_each_signature(self, backend, rng):
        traces = []

        @wf.fuse
        def function(x, shift):
            traces.append(shift)
            return wf.roll(x, shift, 0)

        signatures = [((5, 6), "int32", 1), ((5, 6), "int32", 2), ((5, 7), "int32", 1), ((5, 6), "float32", 1)]
        for shape, dtype, shift in 2 * signatures:
            x = generate.in_layout(rng, generate.bits(rng, shape, dtype), "contiguous")
            assert_same(backend(function, x, shift), np.roll(x, shift, 0))
        assert len(traces) == len(signatures)

    def test_equal_but_different_numbers_are_different_signatures(self, backend):
        fused, x = wf.fuse(lambda x, factor: x * factor), np.ones(5, "float32")
        for factor in (0.0, -0.0):
            assert_same(backend(fused, x, factor), x * factor)

    def test_a_list_argument_may_change(self, backend):
        fused, factors = wf.fuse(lambda x, factors: x * factors), [1.0, 2.0]
        for value in (3.0, 4.0):
            factors[0] = value
            assert backend(fused, np.ones(2), factors).tolist() == factors

    def test_captured_values_are_frozen(self, backend):
        settings = {"shift": 1}
        fused = wf.fuse(lambda x: wf.roll(x, settings["shift"]))
        x = generate.blank((4,), "int32")
        x[...] = range(4)
        backend(fused, x)
        settings["shift"] = 2
        assert backend(fused, x).tolist() == [3, 0, 1, 2]


def kernels_obtained():
    # Another xdist worker may have compiled a kernel first, and loading it counts just the same.
    return wf.cache_info().compiled + wf.cache_info().loaded


def crop(ops, x, top, left):
    return ops.permute(x[:, top : top + 48, left : left + 80].astype("float32") / 4, (0, 3, 1, 2))


def shift(ops, x, down, right):
    return ops.rearrange(ops.roll(x, (down, right), (1, 2)), "n (h a) (w b) c -> (n h w) a b c", a=8, b=8)


@libraries
@pytest.mark.parametrize("chain", [crop, shift])
def test_new_offsets_compile_nothing(backend, rng, chain):
    x, fused = generate.in_layout(rng, generate.bits(rng, (2, 96, 128, 3), "uint8"), "contiguous"), chains.fuse(chain)
    for offset in range(1, 33):  # Alignment may pick the kernel, so the warm-up meets each class of it.
        backend(fused, x, offset, offset)
    before = kernels_obtained()
    for offsets in rng.integers(1, 48, (60, 2)).tolist():
        assert_same(backend(fused, x, *offsets), chain(reference, x, *offsets))
    assert kernels_obtained() == before


@pytest.mark.backends(*LIBRARIES, "cuda-on-host")
@each_operation
@pytest.mark.parametrize("size_class", [nullcontext, backends.all_large], ids=["small", "large"])
def test_a_new_batch_size_in_one_class_compiles_nothing(backend, rng, sample, size_class):
    counts = []
    with size_class():
        for batch in (3, 4, 5, 7, 8):
            sample.run(backend, generate.in_layout(rng, sample.input(rng, batch=16 * batch), "contiguous"))
            counts.append(kernels_obtained())
    assert len(set(counts)) == 1


def test_fuse_keeps_the_name_and_docstring():
    @wf.fuse
    def mirror(x):
        """Left to right."""
        return wf.flip(x, -1)

    assert (mirror.__name__, mirror.__doc__) == ("mirror", "Left to right.")


@libraries
class TestExplain:
    @each_operation
    def test_an_operation_is_one_tuned_kernel(self, backend, rng, sample):
        plan = backend.explain(getattr(wf, sample.operation), sample.input(rng), *sample.args, **sample.options)
        assert len(plan.kernels) == 1
        assert plan.kernels[0].schedule != "general"
        assert plan.kernels[0].schedule in str(plan)

    def test_runs_nothing(self, backend):
        x = backend.to_library(np.ones((5, 5)))
        out = backend.to_library(np.zeros((5, 5)))
        wf.explain(wf.permute, x, out=out)
        assert not backend.to_numpy(out).any()

    def test_allocates_nothing(self, backend):
        assert len(backend.explain(wf.pad, np.ones((2, 2), "float32"), 10**6).kernels) == 1  # 16 TB

    def test_counts_the_kernels_of_a_split_chain(self, backend):
        twice = wf.fuse(lambda x: wf.warp_affine(wf.warp_affine(x, NUDGE), NUDGE))
        assert len(backend.explain(twice, np.ones((20, 30), "float32")).kernels) == 2

    def test_checks_the_arguments(self, backend):
        with pytest.raises(ValueError, match="axis"):
            backend.explain(wf.flip, np.ones(3), 1)


def test_an_integer_index_before_a_warp_of_a_narrow_image_is_one_kernel():
    warp = wf.fuse(lambda x: wf.warp_affine(x[:, :, 1, 1:4], [[1, 0, 0], [0, 1, 0]], interpolation="cubic"))
    assert len(wf.explain(warp, np.ones((2, 8, 3, 5))).kernels) == 1


EDGE_CHAINS = {
    "more fill than cells": ((1000, 3), lambda ops, x: ops.pad(x, ((0, 1000), (0, 1)))[950:]),
    "a seam moved by a crop": (
        (4000, 3),
        lambda ops, x: ops.roll(ops.roll(x, 1500, 0).reshape(4, 1000, 3), 1, 0)[2:3, :, ::-1],
    ),
    "padded channels in one window": (
        (512, 4),
        lambda ops, x: ops.permute(ops.pad(x, ((0, 0), (2, 0)))[:, :4], (1, 0)),
    ),
}


@pytest.mark.parametrize("name", EDGE_CHAINS)
def test_windows_stay_on_the_cells_that_exist(backend, rng, name):
    shape, chain = EDGE_CHAINS[name]
    x = generate.bits(rng, shape, "float32")
    assert_same(backend(chains.fuse(chain), x), chain(reference, x))
