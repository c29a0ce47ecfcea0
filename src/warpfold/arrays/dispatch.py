"""From a call to its plan. A call that was made before costs one dictionary lookup."""

from __future__ import annotations

import math
import operator
import reprlib
import struct
from collections.abc import Callable, Hashable, Sequence
from marshal import dumps
from typing import Any

import numpy as np

from warpfold.arrays import eager
from warpfold.arrays import numpy as numpy_arrays
from warpfold.arrays.library import Array, Library, Plan, libraries, library_of
from warpfold.errors import blame
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Input, Step
from warpfold.program.text import loads

Builder = Callable[..., Step | tuple[Step, ...]]  # takes a step for each array, then the other arguments
Key = tuple[Hashable, ...]
MAX_PLANS = 1024
_MAX_FROZEN = 1 << 20  # cells of an argument, such as a fill, that a key may copy
_plans: dict[Hashable, Plan] = {}
libraries[np.ndarray] = numpy_arrays.LIBRARY
_PLAIN = (int, float, bool, str, complex, type(None))


class Tracer:
    """An object that takes over a call when it is one of the arrays, or `out`."""

    def take_call(self, builder: Builder, arrays: Sequence[Any], arguments: tuple[Any, ...], out: Any) -> Any:
        raise NotImplementedError


def call(builder: Builder, arrays: tuple[Any, ...], arguments: tuple[Any, ...], out: Any) -> Any:
    x = arrays[0]
    try:
        # Unlike a hash, `marshal` tells 0 from -0.0 and False, takes lists, and is no slower.
        key: Key = builder, dumps(arguments, 2), libraries[type(x)].signature(x)
        if len(arrays) > 1 or out is not None:
            key += _signatures(arrays[1:], out)
        plan = _plans[key]
    except (KeyError, TypeError, ValueError):
        plan = None
    return _call_slowly(builder, arrays, arguments, out) if plan is None else plan(arrays, out)


def _call_compiled(builder: Builder, arrays: tuple[Any, ...], arguments: tuple[Any, ...], out: Any) -> Any:
    from warpfold.arrays.torch.compiling import call_in_graph

    return call_in_graph(builder, arrays, arguments, out)


# torch.compile reads this in place of `call`, so it never meets the plans, and no eager call has to ask about it.
call._torchdynamo_inline = _call_compiled  # type: ignore[attr-defined]


def run(text: str, arrays: Sequence[Array]) -> Any:
    """Call a recipe that `program.text.dumps` wrote, as if it were an operation."""
    return call(_recipe, tuple(arrays), (text,), None)


def _recipe(*given: Any) -> Step | tuple[Step, ...]:
    *inputs, text = given
    recipe = loads(text)
    outputs = recipe.applied(inputs)
    return tuple(outputs) if recipe.is_tuple else outputs[0]


def trace(builder: Builder, arrays: Sequence[Any], arguments: tuple[Any, ...], out: Any) -> Recipe:
    """The recipe of a call on arrays that `as_arrays` gave."""
    name = name_of(builder)
    with blame(name):
        inputs = tuple([Input(*libraries[type(x)].shape_and_dtype(x), ()) for x in arrays])
        if out is not None:
            if (library := library_of(out)) is None:
                raise TypeError(f"out must be an array, not a {type(out).__name__}")
            library.shape_and_dtype(out)
    result = builder(*inputs, *arguments)
    outputs = result if isinstance(result, tuple) else (result,)
    if any(type(step) is Input and step not in inputs for step in in_order(outputs)):
        raise TypeError(f"{name}: a placeholder was kept from another call; pass its array as an argument")
    return Recipe(name, inputs, outputs, isinstance(result, tuple))


def as_arrays(builder: Builder, given: Sequence[Any]) -> tuple[Array, ...]:
    try:
        return tuple([x if type(x) in libraries or library_of(x) else _converted(x) for x in given])
    except (TypeError, ValueError):
        with blame(name_of(builder)):  # only now, since a matrix that is a list comes here on every call
            raise


def _converted(x: Any) -> Array:
    try:
        return np.asarray(x)
    except ValueError:
        raise ValueError(f"an array or matrix needs rows of one length, unlike {reprlib.repr(x)}") from None


def name_of(builder: Builder) -> str:
    return builder.__name__.lstrip("_")


def forget_plans() -> None:
    _plans.clear()


def _signatures(arrays: Sequence[Array], out: Array | None) -> Key:
    signatures: Key = (out is None or libraries[type(out)].signature(out),)
    for x in arrays:  # a comprehension takes twice as long
        signatures += (libraries[type(x)].signature(x),)
    return signatures


def _call_slowly(builder: Builder, arrays: tuple[Any, ...], arguments: tuple[Any, ...], out: Any) -> Any:
    for candidate in (*arrays, out):
        if isinstance(candidate, Tracer):
            return candidate.take_call(builder, arrays, arguments, out)
    if not all(map(libraries.__contains__, map(type, arrays))):
        return call(builder, as_arrays(builder, arrays), arguments, out)  # once, since all their types are now known
    key = _key(builder, arrays, arguments, out)
    plan = _plans.get(key)
    if plan is None:
        plan = _plan(trace(builder, arrays, arguments, out), arrays, out)
        if len(_plans) >= MAX_PLANS:
            for old in list(_plans)[: MAX_PLANS // 4]:
                _plans.pop(old, None)
        if key is not None:
            _plans[key] = plan
    return plan(arrays, out)


def _plan(recipe: Recipe, arrays: Sequence[Array], out: Array | None) -> Plan:
    involved: dict[Library, None] = {libraries[type(x)]: None for x in (*arrays, out) if x is not None}
    with blame(recipe.name):
        for library in sorted(involved, key=lambda library: -library.precedence):
            if plan := library.intercept(recipe, arrays, out):
                return plan
        return eager.plan(recipe, arrays, out)


def _key(builder: Builder, arrays: Sequence[Array], arguments: tuple[Any, ...], out: Any) -> Hashable:
    """The key that `call` looks for, if the arguments are plain. None if the call cannot be recognised again."""
    try:
        # Signatures first: a traced array has none to keep, and `_frozen` would pin its symbolic sizes.
        first, others = libraries[type(arrays[0])].signature(arrays[0]), _signatures(arrays[1:], out)
        hash((first, others))
        key = builder, dumps(arguments, 2) if _is_plain(arguments) else _frozen(arguments), first
        return key + others if len(arrays) > 1 or out is not None else key
    except (KeyError, TypeError, RecursionError):
        return None


def _is_plain(value: Any) -> bool:
    """Whether `marshal` describes `value` exactly. It would write a NumPy scalar as its bytes alone."""
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN or (type(value) is dict and _is_plain([*value.items()]))


def _frozen(value: Any) -> tuple[Any, ...]:
    """A key that is equal only for arguments that mean the same, and does not change if `value` does."""
    kind = type(value)
    if isinstance(value, tuple | list):
        return kind, *map(_frozen, value)
    if isinstance(value, dict):
        return kind, *map(_frozen, value.items())
    if math.prod(getattr(value, "shape", ()) if hasattr(kind, "tolist") else ()) > _MAX_FROZEN:
        raise TypeError
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            return _frozen(value.tolist())
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if kind is slice:
        return kind, _frozen((value.start, value.stop, value.step))
    if hasattr(kind, "tolist"):  # a tensor, which hashes by identity
        return kind, getattr(value, "dtype", None), _frozen(value.tolist())
    if hasattr(kind, "__index__"):
        return kind, operator.index(value)
    hash(value)
    return kind, value
