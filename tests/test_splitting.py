"""A recipe that is cut along one of its separate axes gives, part by part, what it gives whole."""

import numpy as np
import pytest

from tests import chains
from tests.generate import pick
from tests.test_derivatives import noise, run, traced
from warpfold.fusion.placeholder import Placeholder
from warpfold.program.batching import batched
from warpfold.program.derivatives import vjp
from warpfold.program.recipe import Recipe
from warpfold.program.splitting import separate_axes, shard
from warpfold.program.steps import Input

pytestmark = pytest.mark.backends("numpy")


def check_halves(backend, recipe, arrays):
    """Returns the axes of the first input that could be halved."""
    whole = run(backend, recipe, *arrays)
    axes = [axis for axis in separate_axes(recipe) if all(step.shape[k] % 2 == 0 for step, k in axis.items())]
    for axis in axes:
        given, expected = (
            [np.split(x, 2, axis[step])[1] if step in axis else x for step, x in zip(steps, values)]
            for steps, values in [(recipe.inputs, arrays), (recipe.outputs, whole)]
        )
        for part, half in zip(run(backend, shard(recipe, [(axis, 2)]), *given), expected, strict=True):
            np.testing.assert_allclose(part, half, atol=1e-9, strict=True)
    return sorted(axis[recipe.inputs[0]] for axis in axes if recipe.inputs[0] in axis)


@pytest.mark.seeded(5)
def test_random_chains_and_their_adjoints(backend, rng):
    x = rng.standard_normal((4, 2, 6, 8))
    makers = [pick(rng, [*chains.MOVES, chains.arithmetic, chains.mix, chains.fold, chains.warp]) for _ in range(2)]
    chain, _ = chains.random_chain(rng, x, makers)
    source = Input(x.shape, x.dtype, ())
    recipe = Recipe("chain", (source,), (chains.fuse(chain)(Placeholder(source)).step,), True)
    recipe, x = batched(recipe, [0], 2), np.stack([x, -x])
    assert 0 in check_halves(backend, recipe, [x])
    assert 0 in check_halves(backend, vjp(recipe, [0]), [x, noise(rng, recipe.outputs[0])])


@pytest.mark.parametrize(("name", "axes"), [("linear", [0]), ("crops", [0]), ("volume", [3]), ("moves", [])])
def test_only_batches_and_channels_are_separate(backend, rng, name, axes):
    assert check_halves(backend, *traced(rng, name, np.float64)) == axes
