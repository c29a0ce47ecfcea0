"""A schedule: how a statement's variables are spread over tasks, loops, lanes and unrolled copies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from warpfold.program.index import Index, Substitution, Var, border, term
from warpfold.program.statement import Statement
from warpfold.program.values import Read, Value

SHARED, TABLE = -2, -1  # the buffer numbers of a task's own memory, and of a schedule's table


class Loop(NamedTuple):
    """`var` advances by `step`, and its last step is cut short: the last tile overlaps the one before it."""

    var: Var
    step: int = 1
    block: int = 0  # iterations in one task; 0 if each task has just one
    along: int | None = None  # the buffer whose rows it follows
    aligned: int = 0  # if not 0, tiles are moved back to start on multiples of these bytes there, and one is added

    @property
    def count(self) -> int:  # type: ignore[override]
        return -(-self.var.hi // self.step) + 1 + bool(self.aligned)

    def in_blocks(self, most: int) -> Loop:
        """Shared evenly among tasks of up to `most` iterations."""
        return self._replace(block=-(-self.count // -(-self.count // max(most, 1))))


class Phase(NamedTuple):
    """A statement computed for all values of `lane` in one vector, once for each value of the `unrolled`."""

    statement: Statement
    lane: Var
    unrolled: tuple[Var, ...] = ()
    skips_masks: bool = False  # whether a vector that is clear of every border is loaded without one
    period: int = 0  # of a stride whose phases are all unrolled, so that dividing by it can be compiled in too
    passes: Var | None = None  # a sum's tap that the last loop counts; consecutive tasks then add one term each


class Excerpt(NamedTuple):
    """A copy, in the buffer SHARED, of the part of a warp's source that a strip of a CPU's task reaches.

    Both phases copy from a sample's `far` variables to its `cell` variables.
    """

    inside: Phase  # a vector of the source's columns, from `start` on
    outside: Phase  # one cell
    start: Var
    taps: Value  # stands in for the sample's `interior`
    strip: tuple[int, int]  # the most columns and rows
    side: int  # the most cells that it holds along each axis
    size: int
    steep: int  # the climb, in hundredths, from which it gains; below that it is for borders and enlargements


class Inner(NamedTuple):
    """The innermost loops of a CPU's task, if something is done for them as a whole.

    The contiguous memory that they write is "staged" and then streamed, or "copied" by `memcpy` where it has no seam.
    The row of pixels that they sample is cut into regions, and its interior is "located".
    """

    loops: int
    treatment: Literal["staged", "copied", "located"]
    stage: Read | None = None  # where the phase stores instead, if that holds pieces of many rows at its own pitch
    excerpt: Excerpt | None = None
    is_upright: bool = False  # whether the matrices are known only to scale and shift


class Sweep(NamedTuple):
    """Each store prefetches a buffer, at `lead` + `pace` times its own address."""

    buffer: int
    pace: float
    lead: int
    width: int  # bytes for each that it stores


class Schedule(NamedTuple):
    name: str
    loops: Sequence[Loop]  # slowest first
    phases: Sequence[Phase]  # several only around shared memory, with a barrier between them
    thread: Var | None = None  # for a GPU block whose threads share a task
    shared_bytes: int = 0
    prefetched: Sequence[Read] = ()  # accesses whose memory for the next task is asked for during this one
    horizons: Mapping[int, int] = {}  # for some of their buffers, the most bytes past an access that are asked for
    sweep: Sweep | None = None
    streamed_bytes: int = 0  # of each store past the caches, a line or a piece of one; 0 if there are none
    table: bytes = b""
    inner: Inner | None = None


class Tiling:
    """Cuts tiles of a fixed size out of a statement's variables, and keeps the loops that remain."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.loops = {var: Loop(var) for var in statement.vars}  # by the variable that each came from
        self.replacements: Substitution = {}
        self.sides: dict[Var, int] = {}  # of a tile, along the variables that it spans

    def tile(self, var: Var | None, size: int, within: Index | None = None, unit: int = 1) -> Var:
        """A variable for the cells of a tile of `var`, unless the tile has its own index `within`.

        Tiles start on multiples of `unit`, which must divide `size` and the extent. A plain one may
        be too long, and then repeats the last cell.
        """
        cell = Var(size)
        if var is not None and size > var.extent:
            self.loops[var], self.sides[var] = Loop(Var(1)), var.extent
            self.replacements[var] = border(term(cell), var.extent, "edge")
        elif var is not None:
            start = Var((var.extent - size) // unit + 1)
            self.loops[var], self.sides[var] = Loop(start, size // unit), size
            self.replacements[var] = Index(0, {start: unit}) + (term(cell) if within is None else within)
        return cell

    def unroll(self, var: Var, most: int) -> Var:
        """A variable for all of `var`, or for a tile of it if it has more than `most` values."""
        if var.extent > most:
            return self.tile(var, most)
        del self.loops[var]
        self.sides[var] = var.extent
        return var

    def vectors(self, var: Var, lanes: int, most: int) -> tuple[Var, Var]:
        """A lane and an unrolled variable for up to `most` vectors along `var`. The last of all of it may overlap."""
        lane, copy = Var(lanes), Var(min(-(-var.extent // lanes), most))
        side = min(copy.extent * lanes, var.extent)
        within = border(term(copy, lanes), side - lanes + 1, "edge") + term(lane)
        if side < var.extent:
            self.tile(var, side, within)
        else:
            self.replacements[self.unroll(var, side)] = within
        return lane, copy

    def phase(self, lane: Var, *unrolled: Var) -> Phase:
        return Phase(self.tiled(), lane, unrolled)

    def tiled(self) -> Statement:
        return self.statement.replace(self.replacements, ())
