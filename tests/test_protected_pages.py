"""Arrays flush against a page that cannot be touched: one byte too far ends the process.

This watches the machine code that users run, where the checked backends watch an instrumented copy of it.
"""

import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.compare import assert_same
from tests.samples import each_sample

pytestmark = [pytest.mark.backends("numpy"), pytest.mark.parametrize("layout", ["page-start", "page-end"])]


@each_sample
def test_input_and_out(backend, rng, sample, layout):
    x = generate.in_layout(rng, sample.input(rng), layout)
    expected = sample.expected(x)
    out = generate.blank_in_layout(rng, expected.shape, expected.dtype, layout)
    assert_same(sample.run(backend, x, out=out), expected)


@pytest.mark.parametrize(
    ("move", "expected"),
    [
        pytest.param(lambda x, out: wf.roll(x, 1, 1, out=out), lambda x: np.roll(x, 1, 1), id="roll"),
        pytest.param(lambda x, out: wf.flip(x, 1, out=out), np.fliplr, id="flip"),
        pytest.param(lambda x, out: wf.permute(x, out=out), np.transpose, id="permute"),
    ],
)
def test_every_length_of_tail(backend, rng, move, expected, layout):
    for length in range(1, 131):
        x = generate.in_layout(rng, generate.bits(rng, (3, length), "uint8"), layout)
        out = generate.blank_in_layout(rng, expected(x).shape, x.dtype, layout)
        assert_same(backend(move, x, out=out), expected(x))


@pytest.mark.parametrize("step", [2, -1, -3])
def test_a_strided_view_has_no_gap_after_its_last_cell(backend, rng, step, layout):
    x = generate.in_layout(rng, generate.bits(rng, (601,), "int16"), layout)[::step]
    assert_same(backend(wf.permute, x), x)
