"""For a CPU's special kernels, the reference is a GPU's, run on the host: it takes each term and each tap in turn."""

from tests import generate, reference
from tests.backends import schedules_chosen
from tests.compare import assert_same
from tests.generate import chance, pick
from warpfold.checking import checked


def check_against_gpu(backend, planning, function, *args, **options):
    """Gives the last schedule that the CPU chose, in the context `planning`."""
    with checked("cuda"):
        expected = function(*args, **options)
    with planning(), schedules_chosen() as chosen:
        assert_same(backend(function, *args, **options), expected)
    return chosen[-1]


def image(rng, size, dtype, channels, channels_last):
    return generate.numbers(rng, (*size, channels) if channels_last else (channels, *size), dtype)


def random_warp(rng, size):
    """An image of this size, and options for a warp whose matrices map the result onto it."""
    channels, last = pick(rng, [1, 1, 2, 3, 4, 6]), chance(rng)
    x = generate.in_layout(rng, image(rng, size, pick(rng, [*generate.BLENDED, "uint8", "uint8"]), channels, last))
    options = {"border": pick(rng, ["constant", *reference.BORDERS]), "fill": generate.fill(rng, x.dtype, channels)}
    return x, options | {"interpolation": pick(rng, reference.INTERPOLATIONS), "channels_last": last, "inverse": True}
