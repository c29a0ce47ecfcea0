"""Recipes as text, for whatever must carry one as a plain value: a cache key, a compiled graph, a task."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from warpfold.program import steps, sums, warp, warp_adjoint
from warpfold.program.dtypes import DType, named
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Step

_KINDS = {
    name: kind
    for module in (steps, sums, warp, warp_adjoint)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Step)
}


def dumps(recipe: Recipe) -> tuple[str, list[Any]]:
    """The text, and the symbolic integers that it leaves out. Equal recipes give equal text."""
    numbers = {step: k for k, step in enumerate(in_order([*recipe.inputs, *recipe.outputs]))}
    symbols: dict[str, tuple[int, Any]] = {}  # by formula, since a symbol need not hash

    def encoded(value: Any) -> Any:
        if isinstance(value, Step):
            return {"step": numbers[value]}
        if isinstance(value, np.dtype):  # by name where NumPy's own description would lose the type
            return {"dtype": value.name if value.isbuiltin == 2 else np.lib.format.dtype_to_descr(value)}
        if isinstance(value, np.ndarray):
            return {"items": [value.tobytes().hex(), value.dtype, value.shape]}
        return {"symbol": symbols.setdefault(str(value), (len(symbols), value))[0]}

    rows = [
        [type(step).__name__, *[getattr(step, field.name) for field in dataclasses.fields(step)]] for step in numbers
    ]
    return json.dumps([rows, recipe], default=encoded, separators=(",", ":")), [value for _, value in symbols.values()]


def loads(text: str, symbols: Sequence[Any] = ()) -> Recipe:
    built: list[Step] = []

    def decoded(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(decoded, value))
            case {"step": number}:
                return built[number]
            case {"dtype": description}:
                return _dtype(description)
            case {"items": [content, dtype, shape]}:
                return np.frombuffer(bytes.fromhex(content), decoded(dtype)).reshape(shape)
            case {"symbol": number}:
                return symbols[number]
        return value

    rows, recipe = _parsed(text)
    for kind, *fields in rows:
        built.append(_KINDS[kind](*map(decoded, fields)))
    return Recipe(*decoded(recipe))


_parsed = lru_cache(maxsize=256)(json.loads)


def _dtype(description: Any) -> DType:
    def as_tuples(fields: Any) -> Any:
        if isinstance(fields, str):
            return fields
        return [(name, as_tuples(kind), *map(tuple, shape)) for name, kind, *shape in fields]

    return named(description) if isinstance(description, str) else np.lib.format.descr_to_dtype(as_tuples(description))
