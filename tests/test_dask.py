"""Dask arrays give the in-memory result, for seeded random calls and chunkings."""

import dask
import dask.array as da
import numpy as np
import pytest

import warpfold as wf
from tests import chains, generate, reference
from tests.compare import assert_close, assert_same
from tests.generate import chance, integer, pick


def chunked(rng, x):
    """Up to four chunks an axis, of any sizes down to none."""
    cuts = [np.sort(rng.integers(0, n + 1, pick(rng, [0, 1, 2, 3]))) for n in x.shape]
    while np.prod([len(axis) + 1 for axis in cuts]) > 16:
        cuts[axis] = cuts[axis := rng.integers(x.ndim)][1:]
    chunks = tuple(tuple(np.diff([0, *axis, n]).tolist()) for axis, n in zip(cuts, x.shape))
    print(x.dtype, chunks)
    return da.from_array(x, chunks)


def computed(lazy):
    """Chunk by chunk, since `compute` forgives a chunk of the wrong dtype or shape."""
    assert isinstance(lazy, da.Array)
    result = np.empty(lazy.shape, lazy.dtype)
    keys = [(lazy.name, *index) for index in np.ndindex(lazy.numblocks)]
    for place, chunk in zip(da.core.slices_from_chunks(lazy.chunks), dask.get(dict(lazy.dask), keys)):
        assert (chunk.shape, chunk.dtype) == (result[(*place, ...)].shape, lazy.dtype)
        assert chunk.flags.c_contiguous
        result[place] = chunk
    return result


def check(rng, function, x, *args, **options):
    print(args, options)
    assert_same(computed(function(chunked(rng, x), *args, **options)), function(x, *args, **options))


@pytest.mark.seeded(16)
def test_chains_of_moves(rng):
    x = generate.bits(rng, generate.shape(rng, integer(rng, 1, 3), 400), "uint32")
    chain, values = chains.random_chain(rng, x, [pick(rng, chains.MOVES) for _ in range(integer(rng, 1, 3))])
    assert_same(computed(chains.fuse(chain)(chunked(rng, x))), values[-1])


@pytest.mark.seeded(4)
def test_chains_with_arithmetic_folds_and_warps(rng):
    x = generate.numbers(rng, generate.shape(rng, integer(rng, 2, 3), 300), "float32")
    makers = [pick(rng, [*chains.MOVES, chains.mix]), pick(rng, [chains.fold, chains.warp]), chains.arithmetic]
    chain, values = chains.random_chain(rng, x, [makers[k] for k in generate.permutation(rng, 3)])
    peak = max(np.abs(value).max() for value in values)
    assert_close(computed(chains.fuse(chain)(chunked(rng, x))), values[-1], atol=1e-5 * peak)


@pytest.mark.seeded(5)
def test_unfold_and_fold(rng):
    is_last, rank = chance(rng), pick(rng, [1, 2, 2])
    shape, size, channels = generate.image_shape(rng, rank, is_last, 200)
    kernel, options = generate.window(rng, size, channels)
    x = generate.numbers(rng, shape, "float32")
    check(rng, wf.unfold, x, kernel, channels_last=is_last, **options)
    cols = generate.numbers(rng, reference.unfold(x, kernel, channels_last=is_last, **options).shape, "float32")
    check(rng, wf.fold, cols, size, kernel, reduce=pick(rng, ["sum", "mean"]), channels_last=is_last, **options)


@pytest.mark.seeded(6)
def test_warps(rng):
    rank, is_last = pick(rng, [2, 2, 2, 3]), chance(rng)
    source, size = (tuple(rng.integers(1, 90 if rank == 2 else 20, rank).tolist()) for _ in range(2))
    x = generate.numbers(rng, (2, *source, 3) if is_last else (2, 1, *source), pick(rng, ["uint8", "float32"]))
    matrices = np.array([generate.matrix(rng, source, size) for _ in range(pick(rng, [1, 1, 2]))])
    options = {"interpolation": pick(rng, reference.INTERPOLATIONS), "border": pick(rng, reference.BORDERS), "fill": 7}
    options |= {"inverse": chance(rng, 0.7), "channels_last": is_last}
    actual = computed(wf.warp_affine(chunked(rng, x), matrices, size, **options))
    assert_same(actual, wf.warp_affine(x, matrices, size, **options))
