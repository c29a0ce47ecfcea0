"""The `fuse` decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import numpy as np

from warpfold.arrays.dispatch import call
from warpfold.arrays.library import libraries, library_of
from warpfold.errors import blame
from warpfold.fusion.placeholder import CAPTURED, Placeholder
from warpfold.program.recipe import in_order
from warpfold.program.steps import Step

MAX_STEPS = 10_000
_NDARRAY = np.ndarray
_NEVER_ARRAYS = frozenset((int, float, bool, str, tuple, list, type(None)))


P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Fused(Protocol[P, R_co]):
    """A function's own signature. Typing cannot add a keyword to one, so a call with `out=` gives `Any`."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


def fuse(function: Callable[P, R_co]) -> Fused[P, R_co]:
    """Run a chain of moves, casts and arithmetic in as few passes over memory as possible, most often one.

    The function is traced on placeholders, once for each signature: the shapes, strides and dtypes of its arrays and
    the values of its other arguments. It returns an array or a tuple of them. The fused function also takes `out=`.

    >>> @wf.fuse
    ... def to_planes(image):
    ...     return wf.permute(image.astype("float32") / 255, (2, 0, 1))
    >>> to_planes(np.full((4, 6, 3), 255, np.uint8)).shape
    (3, 4, 6)
    """
    if not callable(function):
        raise TypeError(f"fuse: function must be callable, not {function!r}")
    name = getattr(function, "__name__", type(function).__name__)

    def build(*given: Any) -> Step | tuple[Step, ...]:
        *steps, values, places, keywords = given
        values = list(values)
        for place, step in zip(places, steps):
            values[place] = Placeholder(step)
        count = len(values) - len(keywords)
        result = function(*values[:count], **dict(zip(keywords, values[count:])))
        with blame(name):
            outputs = _outputs(result if isinstance(result, tuple) else (result,))
        return outputs if isinstance(result, tuple) else outputs[0]

    build.__name__ = name

    @functools.wraps(function)
    def fused(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        values, arrays, places = [*args, *kwargs.values()], [], []
        for place, value in enumerate(values):
            if type(value) is _NDARRAY or (type(value) not in _NEVER_ARRAYS and _is_array(value, name)):
                arrays.append(value)
                places.append(place)
                values[place] = None
        if not arrays:
            raise TypeError(
                f"{name}: a fused function needs an array among its arguments, not inside a list or captured"
            )
        return call(build, tuple(arrays), (values, places, [*kwargs]), out)

    fused.is_fused = True  # type: ignore[attr-defined]
    return fused


def _is_array(value: Any, name: str) -> bool:
    if type(value) in libraries:
        return True
    with blame(name):
        return isinstance(value, Placeholder) or library_of(value) is not None or _is_convertible(value)


def _is_traced_array(value: Any, name: str) -> bool:
    import torch

    return isinstance(value, torch.Tensor | np.ndarray)


_is_array._torchdynamo_inline = _is_traced_array  # type: ignore[attr-defined]  # as for `dispatch.call`


def _is_convertible(value: Any) -> bool:
    """Whether `value` is an image, a table or the like. A NumPy scalar is a plain value."""
    has_cells = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return has_cells and not isinstance(value, type | np.generic)


def _outputs(results: tuple[Any, ...]) -> tuple[Step, ...]:
    for result in results:
        if not isinstance(result, Placeholder):
            raise TypeError(
                CAPTURED
                if library_of(result)
                else f"a fused function must return an array or a tuple of arrays, not {type(result).__name__}"
            )
    if not results:
        raise TypeError("a fused function must return at least one array")
    outputs = tuple([result.step for result in results])
    steps = in_order(outputs)
    if len(steps) > MAX_STEPS:
        raise ValueError(f"the function has {len(steps)} steps; the limit is {MAX_STEPS}")
    return outputs
