"""The border rules, stated once for Python integers, NumPy arrays and generated code."""

from typing import Any

BORDERS = ("constant", "edge", "reflect", "symmetric", "wrap")


def period(size: int, mode: str) -> int:
    """The distance after which a periodic border repeats itself."""
    return {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]


def is_near(lo: int, hi: int, size: int, mode: str) -> bool:
    """Whether positions `lo` to `hi` are close enough to the axis for `remap` to do without a division."""
    if mode == "edge":
        return True
    if mode == "wrap":
        return lo >= 0 and hi < 2 * size
    return -size < lo and hi < period(size, mode)


def remap(position: Any, size: Any, mode: str, modulus: Any, xp: Any) -> Any:
    """The cell that `position` reads on an axis of `size` cells.

    `modulus` is the border's period, or None where `is_near` holds. `xp` gives `minimum`, `maximum` and `where`.
    """
    if mode == "edge":
        return xp.minimum(xp.maximum(position, 0), size - 1)
    if mode == "wrap":
        return xp.where(position < size, position, position - size) if modulus is None else position % modulus
    repeated = int(mode == "symmetric")  # whether the mirror image repeats the outermost cell
    position = xp.maximum(position, -repeated - position) if modulus is None else position % modulus
    return xp.minimum(position, 2 * size - (2 - repeated) - position)
