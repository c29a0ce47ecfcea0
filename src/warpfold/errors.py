"""Adds to an error about an argument what only the caller knows: the operation and its input."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def blame(operation: str, detail: str = "") -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{operation}: {error}{detail}").with_traceback(error.__traceback__) from None
