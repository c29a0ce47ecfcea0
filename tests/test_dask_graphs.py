"""What the tasks of a Dask result read, how it is chunked, and what is refused."""

import itertools
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.optimization import cull

import warpfold as wf
from benchmarks import out_of_core
from tests import generate, reference
from tests.compare import assert_close, assert_same
from tests.test_dask import chunked, computed
from warpfold.arrays import dispatch

IMAGE = np.arange(48 * 48, dtype=np.float32).reshape(48, 48)
TURN = wf.affine_matrix(IMAGE.shape, angle=40, translate=(7, -3))


def chunks_read(result, source, index):
    graph, _ = cull(dict(result.dask), [(result.name, *index)])
    return {key[1:] for key in graph if key[0] == source.name}


def most_cells_held(result, source):
    """By any one task, in its arguments."""
    graph = dict(result.dask)
    sizes = dict(zip(graph, [value.size for value in dask.get(graph, list(graph))]))
    tasks = [task for key, task in graph.items() if key[0] != source.name and hasattr(task, "dependencies")]
    return max(sum(sizes[key] for key in task.dependencies) for task in tasks)


@pytest.mark.parametrize("border", reference.BORDERS)
def test_a_warp_reads_only_the_chunks_that_it_needs(border):
    x = da.from_array(IMAGE, 12)
    result = wf.warp_affine(x, TURN, border=border)
    assert result.chunks == x.chunks
    assert_same(computed(result), wf.warp_affine(IMAGE, TURN, border=border))
    # Each chunk as a channel of its own shows where its cells are used.
    numbers = list(np.ndindex(x.numblocks))
    masks = np.stack([np.kron(np.eye(16)[k].reshape(4, 4), np.ones((12, 12))) for k in range(16)])
    used, near = (
        reference.warp_affine(masks, TURN, border=border, interpolation=name).reshape(16, 4, 12, 4, 12).any(axis=(2, 4))
        for name in ("linear", "cubic")  # A chunk within a pixel of the taps may be read too.
    )
    for index in numbers:
        least, most = (set(itertools.compress(numbers, chunks[:, *index])) for chunks in (used, near))
        assert least <= chunks_read(result, x, index) <= most


def test_turning_a_volume_about_an_axis_keeps_its_slabs_apart():
    x, matrix = da.zeros((40, 48, 48), chunks=(10, 24, 24)), np.eye(4)
    matrix[:2, [0, 1, 3]] = wf.affine_matrix((48, 48), angle=31, scale=1.1)
    result = wf.warp_affine(x, matrix, interpolation="cubic")
    assert [{z for z, _, _ in chunks_read(result, x, (k, 0, 0))} for k in range(4)] == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: wf.roll(x, 101),
        lambda x: wf.pad(x, 9, border="wrap"),
        lambda x: wf.warp_affine(x, wf.affine_matrix(x.shape, (6, 6), scale=1 / 8)),
        lambda x: wf.warp_affine(x, wf.affine_matrix(x.shape, (2, 2), translate=[(20, 20), (-20, -20)]), (2, 2)),
        lambda x: wf.unfold(x, (2, 2), stride=2, padding=1, border="reflect"),
        lambda x: wf.fold(x, (96,), (2,), stride=2),
        wf.fuse(lambda x: wf.permute(x.reshape(-1).reshape(24, 96)).reshape(-1)),
    ],
    ids=["flat-roll", "pad", "shrink", "crops", "unfold", "fold", "transpose"],
)
def test_no_task_holds_much_of_the_array(call):
    x = da.from_array(IMAGE, (8, 16))
    result = call(x)
    assert_same(computed(result), call(IMAGE))
    assert most_cells_held(result, x) <= IMAGE.size / 2


@pytest.mark.parametrize(("shift", "axis"), [((7, -20), (1, 2)), (-700, None)])
def test_roll_keeps_the_chunks(shift, axis):
    volume = IMAGE.reshape(4, 12, 48)
    x = da.from_array(volume, ((1, 3), (5, 3, 4), (47, 1)))
    result = wf.roll(x, shift, axis)
    assert result.chunks == x.chunks
    assert_same(computed(result), np.roll(volume, shift, axis))


@pytest.mark.parametrize("border", reference.BORDERS)
def test_unfold_and_fold_reach_only_their_neighbours(border):
    signal = da.from_array(IMAGE[:2] / 7, (2, 8))
    options = {"padding": 2, "border": border}
    cols = wf.unfold(signal, (5,), **options)
    back = wf.fold(cols, (48,), (5,), **options)
    around = {(0, 5)} if border == "wrap" else set()
    assert chunks_read(cols, signal, (0, 3)) == {(0, 3), (0, 4)}
    assert chunks_read(back, cols, (0, 3)) == {(0, 2), (0, 3)}
    assert chunks_read(cols, signal, (0, 0)) == {(0, 0), (0, 1)} | around
    assert chunks_read(back, cols, (0, 0)) == {(0, 0)} | around
    assert_same(computed(back), wf.fold(wf.unfold(IMAGE[:2] / 7, (5,), **options), (48,), (5,), **options))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_batch_chunks_are_one_task_and_one_kernel_each(rng, monkeypatch, is_lazy):
    @wf.fuse
    def preprocess(images, matrices, mean):
        y = wf.warp_affine(images.astype("float32"), matrices, (8, 8), cycle=True, channels_last=True) - mean
        return wf.rearrange(y, "n (h a) (w b) c -> n (h w) (c a b)", a=4, b=4)

    images, mean = generate.numbers(rng, (6, 12, 12, 3), "uint8"), np.float32([1, 2, 3])
    matrices = wf.affine_matrix((12, 12), (8, 8), angle=[10, 20, 30, 40, 50, 60])
    x = da.from_array(images, (2, -1, -1, -1))
    with Callback(start=lambda graph: pytest.fail("nothing may be computed yet")):
        result = preprocess(x, da.from_array(matrices, 4) if is_lazy else matrices, mean)
    assert len(result.dask.layers[result.name]) == 3
    assert [chunks_read(result, x, (k, 0, 0)) for k in range(3)] == [{(k, 0, 0, 0)} for k in range(3)]
    kernels, run = [], dispatch.run

    def counted(text, arrays):
        kernels.append(len(wf.explain(wf.fuse(lambda *inputs: run(text, inputs)), *arrays).kernels))
        return run(text, arrays)

    monkeypatch.setattr(dispatch, "run", counted)
    assert_same(computed(result), preprocess(images, matrices, mean))
    assert kernels == [1, 1, 1]


def test_lazy_matrices_serve_any_image():
    matrices = np.stack([TURN, TURN / 2])
    for image in IMAGE, da.from_array(IMAGE, 24):
        result = wf.warp_affine(image, da.from_array(matrices, 1))
        assert_same(computed(result), wf.warp_affine(IMAGE, matrices))


@pytest.mark.seeded(3)
def test_exact_coordinates_miss_no_tap(rng):
    """Ties and taps of weight zero lie right on a footprint's edge. A missing chunk would show as NaN or 0."""
    matrix = np.column_stack([rng.integers(-2, 3, (2, 2)), rng.integers(-60, 60, 2)]) / generate.pick(rng, [1, 2])
    options = {"inverse": True, "border": generate.pick(rng, reference.BORDERS), "fill": np.nan}
    for interpolation in reference.INTERPOLATIONS:
        actual = computed(wf.warp_affine(chunked(rng, IMAGE), matrix, interpolation=interpolation, **options))
        assert_close(actual, wf.warp_affine(IMAGE, matrix, interpolation=interpolation, **options), atol=1e-2)


def test_a_float64_warp_differs_only_by_rounding():
    image = IMAGE.astype("float64")
    assert_close(computed(wf.warp_affine(da.from_array(image, 24), TURN)), wf.warp_affine(image, TURN), atol=1e-9)


def test_tuples_constant_matrices_and_long_chains():
    @wf.fuse
    def both(x):
        y = x
        for _ in range(350):
            y = wf.flip(y, 0)
        return y, wf.warp_affine(x, TURN.tolist())

    for lazy, expected in zip(both(da.from_array(IMAGE, (24, 48))), both(IMAGE), strict=True):
        assert_same(computed(lazy), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", ">i2", "datetime64[ns]", generate.RECORD], ids=str)
def test_any_dtype_keeps_its_bits(rng, dtype):
    x = generate.bits(rng, (9,), dtype)
    assert_same(computed(wf.pad(da.from_array(x, 4), 2, border="wrap")), wf.pad(x, 2, border="wrap"))


@pytest.mark.parametrize("shape", [(), (0,), (4, 0)])
def test_empty_and_0d_arrays(shape):
    x = np.ones(shape, np.float32)
    assert_same(computed(wf.pad(da.from_array(x, 2), 1, fill=3)), wf.pad(x, 1, fill=3))
    assert_same(computed(wf.roll(da.from_array(x, 2), 1)), x)


def test_names_follow_the_arguments():
    x, matrix = da.from_array(IMAGE, 48), TURN.copy()
    first = wf.warp_affine(x, matrix)
    assert wf.warp_affine(x, TURN).name == first.name
    matrix[0, 2] += 1
    assert wf.warp_affine(x, matrix).name != first.name
    assert_same(computed(first), wf.warp_affine(IMAGE, TURN))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: wf.flip(x, out=x), TypeError, "flip: out= cannot be used with Dask"),
        (lambda x: wf.flip(x, out=IMAGE.copy()), TypeError, "out= cannot be used with Dask"),
        (lambda x: wf.flip(IMAGE, out=x), TypeError, "out= cannot be used with Dask"),
        (lambda x: wf.flip(x[x > 0]), ValueError, "flip: .*unknown chunk sizes; call compute_chunk_sizes"),
        (lambda x: wf.flip(da.ma.masked_less(x, 0)), TypeError, "masked"),
        (lambda x: wf.flip(x.astype(object)), TypeError, "Python objects"),
        (lambda x: wf.warp_affine(x, [TURN, TURN * 0]), ValueError, r"matrix\[1\] .* singular"),
        (lambda x: wf.explain(wf.flip, x), TypeError, "explain needs arrays in memory"),
        (lambda x: wf.flip(x.map_blocks(np.int8, dtype="f4")).compute(), ValueError, "not what its Dask array"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(da.from_array(IMAGE, 48))


def test_the_benchmark_gives_both_libraries_the_same_work():
    volume, matrix = da.from_array(IMAGE.reshape(4, 24, 24), (2, 12, 12)), out_of_core.rotation(24, 30)
    ours, theirs = out_of_core.with_warpfold(volume, matrix), out_of_core.with_dask_image(volume, matrix)
    assert ours.chunks == theirs.chunks
    assert_close(computed(ours), expected := theirs.compute(), atol=4e-6 * max(np.abs(expected).max(), 1))


def test_dask_is_not_imported_first():
    subprocess.run([sys.executable, "-c", "import sys, warpfold; assert 'dask' not in sys.modules"], check=True)
