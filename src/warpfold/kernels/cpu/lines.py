"""How a statement's memory lies in a CPU's caches."""

import math

from warpfold.kernels.structure import LINE, main_read
from warpfold.program.index import Var
from warpfold.program.statement import Statement
from warpfold.program.values import Read
from warpfold.runtime import caches

PAGE = 4096
WAYS = 8  # lines in each set of the nearest cache
LARGE = 2 << 20  # bytes; see `is_large`
HORIZON = 2048  # of prefetches along a stream; lines asked for 16 KB ahead made cached copies a third slower
COMPETING = 2048  # rows a multiple of this apart compete for a few sets of each cache, which holds little of them
COMPETING_PAGES = 128 << 10  # likewise for the cache of page addresses


def is_large(statement: Statement) -> bool:
    """Whether it repays prefetches, and a kernel that is made for its sizes. Smaller calls share a few plain ones."""
    return statement.work() >= LARGE


def overflows(statement: Statement, times: float) -> bool:
    """Whether the source and the target together would fill the caches that many times."""
    return main_read(statement).span + statement.target.span >= times * caches.last_level_bytes()


def is_reread(statement: Statement) -> bool:
    """Whether the target is much larger than the source, as where an unfold's patches overlap."""
    return 1.5 * main_read(statement).span < statement.target.span


def rows_compete(stride: int) -> bool:
    """Whether the rows of one tile evict each other, so that each line must be used up when it is loaded."""
    return stride % 512 == 0 or _is_near(stride, COMPETING, 4) or _is_near(stride, COMPETING_PAGES, 2 * LINE)


def competing_period(stride: int) -> int:
    """The power of two, up to a page, that such rows are about a multiple of apart; 0 if they do not compete."""
    return math.gcd(round(stride / 512) * 512, PAGE) if rows_compete(stride) else 0


def _is_near(stride: int, period: int, distance: int) -> bool:
    """To a multiple of `period` other than 0."""
    return 2 * abs(stride) > period and min(stride % period, -stride % period) <= distance


def has_whole_lines(access: Read, along: Var, line: int = LINE) -> bool:
    """Whether all rows start at the same place in a cache line, or in a piece of one."""
    return all(stride % line == 0 for atom, stride in access.address.terms.items() if atom is not along)
