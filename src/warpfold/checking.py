"""The checked mode, for tests: every load and store proves its bounds and alignment, or the call fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from warpfold.arrays import dispatch, eager


@contextmanager
def checked(target: Literal["cpu", "cuda"]) -> Iterator[None]:
    """Run host arrays through `target`'s schedules, compiled for the host with checks. Applies to all threads."""
    before, eager.checked_target = eager.checked_target, target
    dispatch.forget_plans()
    try:
        yield
    finally:
        eager.checked_target = before
        dispatch.forget_plans()
