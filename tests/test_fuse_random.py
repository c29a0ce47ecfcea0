"""Seeded random chains against their steps run one by one."""

import numpy as np
import pytest

from tests import chains, generate, reference
from tests.chains import ELEMENTWISE, MOVES
from tests.compare import assert_close, assert_same, epsilon
from tests.generate import integer, pick


def some(rng, makers, least, most):
    return [pick(rng, makers) for _ in range(integer(rng, least, most))]


def check_to_rounding(backend, rng, makers):
    """Returns the number of kernels."""
    dtype = pick(rng, ["float16", "float32", "float32", "float64"])
    x = generate.in_layout(rng, generate.numbers(rng, generate.shape(rng, integer(rng, 2, 4), 5_000), dtype))
    chain, values = chains.random_chain(rng, x, makers)
    peak = max(np.abs(reference.widen(value)).max() for value in values)
    fused = chains.fuse(chain)
    assert_close(backend(fused, x), values[-1], atol=16 * peak * max(epsilon(value.dtype) for value in values))
    return len(backend.explain(fused, x).kernels)


@pytest.mark.seeded(40)
def test_moves_are_one_exact_kernel(backend, rng):
    x = generate.movable(rng, backend, generate.shape(rng, integer(rng, 1, 4), 5_000))
    chain, values = chains.random_chain(rng, x, some(rng, MOVES, 2, 6))
    fused = chains.fuse(chain)
    assert_same(backend(fused, x), values[-1])
    assert len(backend.explain(fused, x).kernels) == 1


@pytest.mark.seeded(20)
def test_moves_casts_and_arithmetic_are_one_kernel(backend, rng):
    assert check_to_rounding(backend, rng, some(rng, [*MOVES, *3 * ELEMENTWISE, chains.mix, chains.mix], 3, 6)) == 1


@pytest.mark.seeded(16)
def test_a_fold_or_warp_with_its_neighbours_is_one_kernel(backend, rng):
    before = some(rng, [chains.cast, chains.index, chains.permute, chains.flip], 0, 2)
    after = some(rng, [*ELEMENTWISE, chains.permute, chains.flip, chains.roll, chains.rearrange, chains.reshape], 1, 3)
    assert check_to_rounding(backend, rng, [*before, pick(rng, [chains.fold, chains.warp]), *after]) == 1


@pytest.mark.seeded(12)
def test_chains_that_may_split_stay_right(backend, rng):
    makers = some(rng, [*MOVES, *ELEMENTWISE, chains.mix], 2, 4) + some(rng, [chains.fold, chains.warp], 1, 3)
    check_to_rounding(backend, rng, [makers[n] for n in generate.permutation(rng, len(makers))])
