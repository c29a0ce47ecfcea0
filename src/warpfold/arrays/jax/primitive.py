"""One JAX primitive for every recipe. Its tangents, transposes and batches are recipes too, so it is closed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any, NoReturn

import jax
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval, xla

from warpfold.arrays.jax import custom_call, sharding
from warpfold.arrays.library import Array
from warpfold.program import text
from warpfold.program.adjoints import transpose
from warpfold.program.batching import batched
from warpfold.program.derivatives import jvp
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Step

_primitive = Primitive("warpfold")
_primitive.multiple_results = True


class _Text(str):
    """A recipe as the primitive's parameter. A printed jaxpr shows only its name."""

    def __str__(self) -> str:
        return text.loads(self).name


def _text(recipe: Recipe) -> _Text:
    return _Text(text.dumps(recipe)[0])


def jitted(recipe: Recipe) -> Callable[..., list[Array]]:
    """The recipe as a function of JAX arrays. `jit` makes an eager call quick, and remembers its derivatives."""
    return _jitted(_text(recipe))


@lru_cache(maxsize=1024)
def _jitted(recipe: _Text) -> Callable[..., list[Array]]:
    def warpfold(*arrays: Array) -> list[Array]:
        return _apply(text.loads(recipe), arrays)

    return jax.jit(warpfold, inline=True, keep_unused=True)  # even an unread array picks the device


def _apply(recipe: Recipe, arrays: Sequence[Array]) -> list[Array]:
    """An array of a dtype that JAX lacks may be given as its bytes, along one more axis."""
    recipe, kept = recipe.pruned()
    return sharding.by_type(_bind, recipe, [arrays[k] for k in kept])


def _bind(recipe: Recipe, arrays: Sequence[Array]) -> list[Array]:
    return list(_primitive.bind(*sharding.varying_alike(arrays), recipe=_text(recipe)))


def _result_types(*types: Any, recipe: _Text) -> list[Any]:
    return [sharding.result_type(step, types) for step in text.loads(recipe).outputs]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, recipe: _Text) -> tuple[list[Array], list[Any]]:
    results = _primitive.bind(*primals, recipe=recipe)
    varied = [k for k, tangent in enumerate(tangents) if _is_nonzero(tangent)]
    derived = jvp(text.loads(recipe), varied)
    found = _outputs_that_read(derived, derived.inputs[len(primals) :], [*primals, *[tangents[k] for k in varied]])
    return results, [ad.Zero(jax.typeof(y).to_tangent_aval()) if dy is None else dy for y, dy in zip(results, found)]


def _transpose(cotangents: Sequence[Any], *arrays: Any, recipe: _Text) -> list[Array | None]:
    linear = [k for k, x in enumerate(arrays) if ad.is_undefined_primal(x)]
    known = [x for x in arrays if not ad.is_undefined_primal(x)]
    live = list(map(_is_nonzero, cotangents))
    derived = transpose(_only(text.loads(recipe), live), linear)
    found = _outputs_that_read(derived, derived.inputs[len(known) :], [*known, *compress(cotangents, live)])
    return [dict(zip(linear, found)).get(k) for k in range(len(arrays))]


def _is_nonzero(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and jax.typeof(tangent).dtype != jax.dtypes.float0


def _outputs_that_read(recipe: Recipe, seeds: Sequence[Step], arrays: Sequence[Array]) -> list[Array | None]:
    """The results of a recipe that is linear in `seeds`, with None for those that are zero for want of any."""
    live = [not set(seeds).isdisjoint(in_order([step])) for step in recipe.outputs]
    results = iter(_apply(_only(recipe, live), arrays) if any(live) else ())
    return [next(results) if is_live else None for is_live in live]


def _only(recipe: Recipe, wanted: Sequence[bool]) -> Recipe:
    return recipe._replace(outputs=tuple(compress(recipe.outputs, wanted)))


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, recipe: _Text) -> tuple[list[Array], list[int]]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes) if axis is not None)
    results = _apply(batched(text.loads(recipe), axes, size), arrays)
    return results, [0] * len(results)


def _drop_unused(used: Sequence[bool], equation: Any) -> tuple[list[bool], Any]:
    """XLA cannot see into the call, so a result that nothing reads, such as a spare gradient, is dropped here."""
    if not any(used):
        return [False] * len(equation.invars), None
    recipe = _text(_only(text.loads(equation.params["recipe"]), used))
    equation = equation.replace(outvars=list(compress(equation.outvars, used)), params={"recipe": recipe})
    return [True] * len(equation.invars), equation


def _lower(context: mlir.LoweringRuleContext, *operands: Any, recipe: _Text) -> Any:
    if split := sharding.by_compiler(_bind, text.loads(recipe), context):
        return mlir.lower_fun(split, multiple_results=True)(context, *operands)
    return custom_call.emit(context, operands, recipe)


def _refuse(context: mlir.LoweringRuleContext, *operands: Any, recipe: _Text) -> NoReturn:
    platforms = " or ".join(context.platforms or context.module_context.platforms)
    raise TypeError(f"{recipe!s}: JAX is compiling for {platforms}; warpfold runs on the CPU and on NVIDIA GPUs")


_primitive.def_impl(partial(xla.apply_primitive, _primitive))
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
partial_eval.dce_rules[_primitive] = _drop_unused
mlir.register_lowering(_primitive, _lower, "cpu")
mlir.register_lowering(_primitive, _lower, "cuda")
mlir.register_lowering(_primitive, _refuse)
prim_requires_devices_during_lowering.add(_primitive)  # for `custom_partitioning`; JAX has no public way to ask
