"""A kernel with its numbers taken out. Code is generated from a template alone, so equal templates share code.

A template's numbers are a few small literals, and `Param`s that name slots of the kernel's parameter block.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from warpfold.program.dtypes import Format

BLOCK_WIDTH, PATCH_SIDE = 4, 8  # in cells: of a block of sampled lanes, and of the `Patch` that holds its taps
MAX_ROW = 512  # pixels that are located at once
PACE_PLACES = 20  # of a `Sweep`
RUNNING_BYTES = 32768  # of the sums that are kept from one pass to the next


class Param(NamedTuple):
    slot: int


Number = int | Param


class Form(NamedTuple):
    """An index. A term names variable k as k, and the template's atom k as ~k."""

    const: Param
    terms: tuple[tuple[int, Number], ...]


class Atom(NamedTuple):
    form: Form
    size: Param
    mode: str
    divisor: Number | None  # a literal, or the first of a `Divisor`'s slots


class Test(NamedTuple):
    """0 ≤ `form` < `size`."""

    form: Form
    size: Param


# "masked" loads only the lanes whose guards hold, and "shifted" the aligned words around the window.
# "overreaching" loads more than is needed, and its one condition fails only at the buffer's ends.
Loading = Literal["plain", "masked", "shifted", "overreaching"]


class Run(NamedTuple):
    """While `conditions` hold, the lanes lie `step` items apart in the window of memory at `start`."""

    start: Form
    step: int
    items: int  # in the window
    phase: tuple[tuple[int, int], ...]  # (unrolled variable, items): where lane 0 lies, so that copies share a window
    conditions: tuple[Test, ...]
    align: int
    kind: Loading = "plain"


class Access(NamedTuple):
    """A load or a store of one item a lane."""

    buffer: int
    size: int
    address: Form
    align: int
    run: Run | None = None
    word: int = 0  # where there is no run: the bytes that are gathered or stored at once, maybe several items


class Bits(NamedTuple):
    slots: tuple[Number, ...]  # 64 bits each, lowest first
    size: int


class Operation(NamedTuple):
    name: str
    operands: tuple[Node, ...]
    formats: tuple[Format, ...]  # of the operands, then of the result


class Select(NamedTuple):
    tests: tuple[Test, ...]
    value: Node
    other: Node
    branch: bool  # skip `value` when no lane needs it
    masks: bool  # loads inside `value` may run where the tests fail, and must look out for themselves


class Total(NamedTuple):
    tap: int
    taps: Number | Form  # a literal is unrolled
    value: Node
    format: Format


class Running(NamedTuple):
    """`value` plus what the earlier passes left for this tile."""

    value: Node
    is_first: Test  # of the passes
    format: Format


class Picked(NamedTuple):
    """See `values.Picked`."""

    source: Access
    row: Access
    windows: Number  # a literal is unrolled
    parts: int
    width: int
    has_bit_masks: bool


class Axis(NamedTuple):
    position: Form
    cell: int
    far: int
    tap: int
    size: Param


class Patch(NamedTuple):
    """Lanes are a block of cells, and this square of the source holds all their taps."""

    rows: int  # the unrolled variable along y
    pitch: int  # bytes between its columns
    row_bytes: int
    stride: Param  # bytes between its rows
    room: Param  # a patch that starts below this address ends inside the buffer
    bordered: tuple[Form, ...]  # on each axis, the cell that the border reads for `far`; none for a constant border


class Excerpt(NamedTuple):
    """See `schedule.Excerpt`."""

    inside: Body
    outside: Body
    start: int
    taps: Node
    strip: tuple[int, int]
    side: int
    steep: Param


class Row(NamedTuple):
    """Lanes are whole pixels along x."""

    pixels: int  # a power of two
    margins: tuple[Param, Param]  # the cells before and after the taps, along x, that wide loads may reach
    excerpt: Excerpt | None
    is_upright: bool
    bordered: Form | None  # as in `Patch` along y, if it is upright


class Interpolation(NamedTuple):
    axes: tuple[Axis, ...]
    unrolled: tuple[int, int]  # how many axes' taps are unrolled, in the interior and anywhere else
    interior: Node
    room: tuple[Test, ...]  # what else the interior needs: that its wide loads stay inside the buffer
    anywhere: Node
    fill: Node
    matrix: Node
    entry: tuple[int, int]
    invert: bool
    method: str
    border: str
    orders: tuple[int, ...]
    format: Format
    scattered: tuple[Node, ...]
    is_adjoint: bool
    fills_zero: bool  # any blend of that fill is exact
    is_finite: bool  # whether every tap is known to be
    layout: Patch | Row | None  # of a CPU's lanes, unless they are a plain vector of cells


Node = Access | Bits | Form | Operation | Select | Total | Running | Picked | Interpolation


def interpolation(node: Node) -> Interpolation | None:
    if isinstance(node, Operation):
        return next(filter(None, map(interpolation, node.operands)), None)
    if isinstance(node, Total):
        return interpolation(node.value)
    return node if isinstance(node, Interpolation) else None


class Body(NamedTuple):
    """A phase of a schedule."""

    lane: int
    lanes: int
    unrolled: tuple[tuple[int, int], ...]  # (variable, extent)
    value: Node
    target: Access
    across: int | None  # the unrolled variable that is contiguous in the target, if the lanes are not
    is_final: tuple[Test, ...]  # where there are passes, only the last one stores


class Counter(NamedTuple):
    """Loop k, which counts variable k."""

    blocks: Param  # a `Divisor`'s slots
    block: Number  # 0 if the loop has one iteration in each task
    iterations: Param
    step: Number | None
    last: Param
    along: tuple[Access, Param] | None  # a row to align tiles to, and a mask for its address: 0 if they stay put


class Stretch(NamedTuple):
    """Contiguous memory of the target: a copy of contiguous memory of `source`, or else staged."""

    target: Access
    source: Access | None
    stage: Access | None  # if there is one such stretch for each cell of the last loop: where they are staged


class Sweep(NamedTuple):
    """See `schedule.Sweep`."""

    buffer: int
    pace: Param  # in fixed point
    lead: Param
    width: int


class Template(NamedTuple):
    counters: tuple[Counter, ...]
    atoms: tuple[Atom, ...]
    bodies: tuple[Body, ...]
    buffers: int  # slots 2k and 2k + 1 hold buffer k's origin and span
    wide: bool  # whether indices need 64 bits
    thread: int | None
    shared_bytes: int
    slots: int
    prefetched: tuple[tuple[Access, Param], ...]  # each with its horizon
    sweep: Sweep | None
    streamed_bytes: int
    inner_loops: int  # that a `stretch` or a located row spans
    stretch: Stretch | None
    passes: Param | None  # how many consecutive tasks are passes over the same tiles, and so run as one


def uncast(node: Node) -> Access:
    """The load under a chain of casts."""
    while isinstance(node, Operation):
        node = node.operands[0]
    assert isinstance(node, Access)
    return node
