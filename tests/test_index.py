"""The index algebra, by its laws: every simplification keeps the value at every point, within the stated bounds."""

import itertools
import math

import numpy as np
import pytest

from warpfold.program import index as ix
from warpfold.program.dtypes import Format
from warpfold.program.index import Guard, Offset, Var
from warpfold.program.statement import Statement, simplify
from warpfold.program.values import Read

MODES = ("edge", "reflect", "symmetric", "wrap")


def grid(variables):
    return dict(zip(variables, np.indices([var.extent for var in variables])))


def values_of(index, points):
    return np.broadcast_to(index.evaluate(dict(points)), next(iter(points.values())).shape)


def padded(positions, size, mode):
    """The cells that `numpy.pad` puts at these positions."""
    margin = int(abs(positions).max()) + 1
    return np.pad(np.arange(size), margin, mode)[positions + margin]


def random_index(rng, points, depth):
    """An index, and its values as NumPy computes them with no simplification."""
    index, values = ix.constant(const := int(rng.integers(-9, 10))), const
    for var, coordinates in points.items():
        coefficient = int(rng.choice([0, 1, 1, -1, 2, 3, 4, 6, -6, 12]))
        index, values = index + ix.term(var, coefficient), values + coefficient * coordinates
    if rng.random() < 0.2:
        index, values = index + ix.term(Offset(shift := int(rng.integers(5)), 4)), values + shift
    for _ in range(rng.integers(3) if depth else 0):
        inner, at = random_index(rng, points, depth - 1)
        size, mode, factor = (
            int(rng.choice([1, 2, 3, 4, 6, 12, 50])),
            rng.choice(["div", *MODES]),
            int(rng.integers(-2, 4)),
        )
        index += (ix.divide(inner, size) if mode == "div" else ix.border(inner, size, str(mode))) * factor
        values = values + (at // size if mode == "div" else padded(at, size, mode)) * factor
    return index, values


def cases(rng, count=60):
    for _ in range(count):
        points = grid([Var(int(rng.choice([1, 2, 3, 4, 6, 12]))) for _ in range(3)])
        yield points, *random_index(rng, points, 2)


@pytest.mark.seeded(4)
def test_building_keeps_values_within_bounds(rng):
    for points, index, values in cases(rng):
        np.testing.assert_array_equal(values_of(index, points), values)
        assert index.lo <= values.min() and values.max() <= index.hi
        guard = Guard(index, int(rng.integers(1, 60)))
        holds = (values >= 0) & (values < guard.size)
        assert (holds.all() or not guard.always) and not (holds.any() and guard.never)


@pytest.mark.seeded(4)
def test_substitution_is_composition(rng):
    for points, index, _ in cases(rng, 30):
        fresh = grid([Var(5), Var(4)])
        inner = {var: ix.border(random_index(rng, fresh, 1)[0], var.extent, "wrap") for var in points}
        expected = values_of(index, {var: values_of(each, fresh) for var, each in inner.items()})
        np.testing.assert_array_equal(values_of(index.substitute(dict(inner)), fresh), expected)


@pytest.mark.seeded(4)
def test_separated_parts_add_up_where_their_conditions_hold(rng):
    for points, index, values in cases(rng):
        chosen, conditions = frozenset(list(points)[:1]), []
        inner, outer = ix.separate(index, chosen, conditions)
        assert inner.vars <= chosen and outer.vars.isdisjoint(chosen)
        holds = np.ones(values.shape, bool)
        for position, size in conditions:
            assert position.vars.isdisjoint(chosen)
            holds &= (values_of(position, points) >= 0) & (values_of(position, points) < size)
        np.testing.assert_array_equal(values_of(inner + outer, points)[holds], values[holds])


@pytest.mark.seeded(4)
def test_changing_variables_keeps_what_lands_in_each_cell(rng):
    for points, index, values in cases(rng):
        variables, byte = tuple(var for var in points if var.extent > 1), Format("opaque", 1)
        address = ix.flatten([ix.term(var) for var in points], ix.row_major(values.shape))
        simplified = simplify(Statement(variables, Read(0, address, byte), Read(1, index, byte)))
        new_points = grid([*simplified.vars, Var(1)])
        np.testing.assert_array_equal(values_of(simplified.target.address, new_points).ravel(), np.arange(values.size))
        np.testing.assert_array_equal(values_of(simplified.value.address, new_points).ravel(), values.ravel())


@pytest.mark.parametrize("shape", list(itertools.permutations((2, 5, 6))))
def test_flatten_undoes_unflatten_without_a_division(shape):
    cell = Var(math.prod(shape))
    rolled = ix.border(ix.term(cell) + ix.term(Offset(7, cell.hi)), cell.extent, "wrap")
    for position in (ix.term(cell), rolled):
        joined = ix.flatten(ix.unflatten(position, shape), ix.row_major(shape))
        assert (joined.const, joined.terms) == (position.const, position.terms)


def test_idle_and_whole_parts_leave_an_atom():
    row, column = Var(8), Var(7)
    position = ix.term(row, 7) + ix.term(column)
    assert ix.divide(position, 7).terms == {row: 1}
    assert ix.border(position, 7, "wrap").terms == {column: 1}
    assert all(ix.border(position, 56, mode).terms == position.terms for mode in MODES)
