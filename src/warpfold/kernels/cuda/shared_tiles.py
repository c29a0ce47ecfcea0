"""Transposition through shared memory: a block reads a box in the source's order, and writes it in the target's."""

from __future__ import annotations

import math
from collections.abc import Sequence

from warpfold.kernels.cuda.hardware import SECTOR, THREADS, WARP
from warpfold.kernels.schedule import SHARED, Phase, Schedule, Tiling
from warpfold.kernels.structure import aligned_lanes, by_stride, contiguous_group, floor_power, main_read, nearest_vars
from warpfold.program import index as ix
from warpfold.program.index import Substitution, Var
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.statement import Statement
from warpfold.program.values import Read

MAX_CELLS, MAX_BYTES = 8192, 16384  # of a box
MAX_LANES = 4
WHOLE, WHOLE_IF_LARGE = (16, 16), (128, 256)  # the longest axis that a box takes whole: in the source, in the target
EXACT = 63  # each such length is its own kernel, so longer ones are rounded up
_SHARED_STEP = 9216  # the size of shared memory is compiled in, so it is rounded up to a multiple of this


def shared_tiles(statement: Statement, read: Read, buffers: Sequence[Buffer]) -> Schedule:
    statement = _joined_rows(statement, read)
    target, read = statement.target, main_read(statement)
    in_target = statement.vars[::-1]
    in_source = [var for var, _ in by_stride(read, statement.vars)]
    in_source += [var for var in in_target if var not in in_source]
    is_large = statement.work() >= 4 << 20
    load_lanes, store_lanes = _lanes(read, in_source[0], buffers), _lanes(target, in_target[0], buffers)
    if takes_rows := is_large and _is_ragged(target, in_target[0]):
        store_lanes = 1  # vectors could not cover them whole
    granules = {in_source[0]: load_lanes}
    granules[in_target[0]] = max(store_lanes, granules.get(in_target[0], 1))
    most = min(MAX_CELLS if is_large and not statement.sums else MAX_CELLS // 2, MAX_BYTES // target.format.size)
    source_run = _source_run(read, target, store_lanes)
    if takes_rows:
        source_run = min(source_run, floor_power(most // in_target[0].extent))
    sides = _box(in_source, in_target, granules, source_run, most, WHOLE_IF_LARGE if is_large else WHOLE)

    tiling = Tiling(statement)
    cells = {var: tiling.tile(var, side) for var, side in sides.items() if side > 1}
    tiled = tiling.tiled()
    load_order, store_order = ([cells[var] for var in order if var in cells] for order in (in_source, in_target))
    (staged, size), thread = _staged(load_order, cells.get(in_target[0]), store_lanes, target), Var(THREADS)
    phases = [
        _spread(Statement((), staged, tiled.value), load_order, load_lanes, thread),
        _spread(Statement((), tiled.target, staged), store_order, store_lanes, thread),
    ]
    # Boxes that share sectors on either side run together, while the cache has those.
    nearest = [var for order in (in_target, in_source) for var in [v for v in order if sides[v] < v.extent][:1]]
    if nearest and 8 * tiling.loops[nearest[1]].count <= tiling.loops[nearest[0]].count:
        nearest.reverse()  # a far shorter loop goes inside, and hardly parts the other's neighbours
    loops = [tiling.loops[var] for var in dict.fromkeys([*nearest, *in_target])][::-1]
    return Schedule("tiles", loops, phases, thread, -(-size // _SHARED_STEP) * _SHARED_STEP)


def _staged(order: Sequence[Var], stored_along: Var | None, lanes: int, target: Read) -> tuple[Read, int]:
    """A box in shared memory, and its bytes. A thread reads `lanes` of its rows at once, which divide them."""
    address, stride = ix.ZERO, target.format.size
    for cell in order:
        rows = lanes if cell is stored_along else 1
        # An odd number of words apart, the rows that neighbouring threads read fall in different banks.
        gap = max(target.format.size, 4) if stride >= 32 and stride * rows % 8 == 0 else 0
        address += ix.term(cell, stride) + ix.divide(ix.term(cell), rows) * gap
        stride = (stride * rows + gap) * cell.extent // rows
    return Read(SHARED, address, target.format), stride


def _joined_rows(statement: Statement, read: Read) -> Statement:
    """Ragged rows of the target that are only a tile or two long, joined into longer ones if the source allows."""
    (*outer, inner), target, _ = statement
    if not (_is_ragged(target, inner) and target.format.size <= 4):
        return statement
    near = nearest_vars(read, statement.vars, 64)  # which a box needs as they are
    if inner in near:
        return statement
    return statement.group(contiguous_group(target, inner, [var for var in outer if var not in near], 1024))[0]


def _is_ragged(target: Read, inner: Var) -> bool:
    """Whether the rows are only a tile or two long, and end inside sectors."""
    return EXACT < inner.extent < WHOLE_IF_LARGE[1] and inner.extent * target.format.size % SECTOR != 0


def _source_run(read: Read, target: Read, store_lanes: int) -> int:
    """The cells that a box should read in a row. What it writes gets the rest, and needs more if sectors are split."""
    if read.format.size > 1:
        return 32 if store_lanes == 1 or read.format.size > 4 else 64
    splits_sectors = any(stride % SECTOR for stride in target.address.terms.values() if stride >= 64)
    return 32 if store_lanes == 1 else 64 if splits_sectors else 128


def _lanes(access: Read, var: Var, buffers: Sequence[Buffer]) -> int:
    most = min(MAX_LANES, MAX_ALIGNMENT // access.format.size)
    return most if aligned_lanes(access, var, buffers) >= most else 1


def _box(
    in_source: Sequence[Var],
    in_target: Sequence[Var],
    granules: dict[Var, int],
    source_run: int,
    cells: int,
    whole: tuple[int, int],
) -> dict[Var, int]:
    """The sides of a box of up to `cells` cells, that covers `source_run` of them in the source's order."""
    sides = {var: granules.get(var, 1) for var in in_target}
    rounds = (in_source, source_run, whole[0]), (in_target, cells, whole[1]), (in_source, cells, whole[0])
    for order, wanted, longest in rounds:
        for var in order:
            room = cells // math.prod(sides.values()) * sides[var]
            side = _side(var.extent, granules.get(var, 1), min(room, wanted), min(room, longest, max(2 * wanted, 8)))
            sides[var] = max(sides[var], side)
            wanted //= sides[var]
            if sides[var] < var.extent or wanted <= 1:
                break
    for var in in_target:  # a few short sides would leave each thread too little to do
        room = cells // 2 // math.prod(sides.values())
        if sides[var] == 1 and room > 1:
            sides[var] = _side(var.extent, 1, room, min(room, whole[0]))
    return sides


def _side(extent: int, granule: int, wanted: int, whole: int) -> int:
    """A short axis whole; else a power of two, so that sizes share kernels, whose last tile overlaps little."""
    rounded = extent if extent <= EXACT else extent + -extent % 16
    if rounded <= whole and (rounded == extent or granule == 1):  # a vector cannot repeat a cell
        return rounded
    side = floor_power(min(wanted, extent))
    while side > 32 and -extent % side > extent // 4:
        side //= 2
    return side


def _spread(statement: Statement, order: Sequence[Var], lanes: int, thread: Var) -> Phase:
    """Deal the cells along a box's fastest variables to the threads, in unrolled rounds, and unroll the others whole.

    A thread divides to find its place in each round, but steps along the others for free.
    """
    sides = {var: var.extent // (lanes if var is order[0] else 1) for var in order}
    choices = [list(order[:count]) for count in range(1, len(order) + 1)]
    for some in [some for some in choices if math.prod([sides[var] for var in some]) >= WARP]:
        choices += [[*some, var] for var in order[len(some) + 1 :]]

    def instructions(dealt: Sequence[Var]) -> int:
        """Roughly, for one thread."""
        shape = [sides[var] for var in dealt]
        in_row, _, rounds = _rounds(shape)
        divisions = sum([1 + 2 * (side != floor_power(side)) for side in shape[in_row:-1]])
        return rounds * (4 * divisions + 5 * math.prod(sides.values()) // math.prod(shape))

    dealt = min(choices, key=instructions)
    shape = [sides[var] for var in dealt]
    _, each, rounds = _rounds(shape)
    lane, turn = Var(lanes), Var(rounds)
    top, *coordinates = ix.unflatten(ix.term(thread) + ix.term(turn, each), shape[::-1])
    replacements: Substitution = dict(zip(dealt[::-1], [ix.border(top, shape[-1], "edge"), *coordinates]))
    replacements[order[0]] = replacements[order[0]] * lanes + ix.term(lane)
    return Phase(statement.replace(replacements, ()), lane, (*[var for var in order[::-1] if var not in dealt], turn))


def _rounds(shape: Sequence[int]) -> tuple[int, int, int]:
    """The axes in a row, the cells in a round, and the rounds. They are whole rows, so a thread keeps its place."""
    in_row = max([count for count in range(len(shape) + 1) if math.prod(shape[:count]) <= THREADS])
    each = THREADS - THREADS % math.prod(shape[:in_row])
    return in_row, each, -(-math.prod(shape) // each)
