"""Arrays on several devices. Each device runs the recipe on its own shard, along the axes that the recipe never mixes.

JAX has three kinds of mesh axis. Manual ones (inside `shard_map`) are already local, explicit ones are part of an
array's type, and automatic ones are settled by the compiler.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from warpfold.arrays.library import Array
from warpfold.program.recipe import Recipe
from warpfold.program.splitting import SeparateAxis, separate_axes, shard
from warpfold.program.steps import Step
from warpfold.program.text import dumps

Bind = Callable[[Recipe, Sequence[Array]], list[Array]]


def varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """Under `shard_map`, the arrays marked as differing along the same mesh axes. The mark transposes to a sum."""
    own = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    every = frozenset().union(*own)
    return [jax.lax.pcast(x, tuple(sorted(every - axes, key=str)), to="varying") for x, axes in zip(arrays, own)]


def result_type(step: Step, operands: Sequence[Any]) -> Any:
    """Whole on every device, but for the manual axes, along which it varies as the operands do."""
    if not operands:
        return jax.core.ShapedArray(step.shape, step.dtype)
    like = max(operands, key=lambda x: not x.sharding.mesh.empty)
    whole = like.sharding.update(spec=PartitionSpec())
    return like.update(shape=step.shape, dtype=step.dtype, weak_type=False, sharding=whole)


def by_type(bind: Bind, recipe: Recipe, arrays: Sequence[Array]) -> list[Array]:
    """The results of a recipe, split as far as it allows along the explicit axes of its arrays."""
    shardings = [jax.typeof(x).sharding for x in arrays]
    mesh = next((each.mesh for each in shardings if any(each.spec)), None)
    if mesh is None:
        return bind(recipe, arrays)
    local, inputs, outputs = _split(recipe, mesh, [each.spec for each in shardings])
    with jax.sharding.use_abstract_mesh(mesh):
        arrays = [jax.sharding.reshard(x, spec) for x, spec in zip(arrays, inputs)]
        return list(jax.shard_map(partial(bind, local), in_specs=(inputs,), out_specs=outputs)(arrays))


def by_compiler(bind: Bind, recipe: Recipe, context: Any) -> Callable[..., Any] | None:
    """The recipe as a function that XLA can split along automatic axes, if the computation has any."""
    devices = context.module_context.axis_context
    if not isinstance(devices, mlir.ShardingContext) or devices.num_devices == 1 or devices.abstract_mesh is None:
        return None
    if not any(x in axis for axis in separate_axes(recipe) for x in recipe.inputs):
        return None  # XLA gathers the operands of a plain custom call

    def partition(mesh: Any, operands: Any, results: Any) -> Any:
        local, inputs, outputs = _split(recipe, mesh, [_nearest_spec(x, mesh) for x in operands])
        wanted = [tuple([NamedSharding(mesh, spec) for spec in specs]) for specs in (outputs, inputs)]
        return mesh, lambda *shards: tuple(bind(local, shards)), *wanted

    function: Any = custom_partitioning(lambda *arrays: tuple(bind(recipe, arrays)))
    rule, sizes = _rule(recipe, [x.shape for x in context.avals_in])
    function.def_partition(partition, decode_shardings=False, sharding_rule=rule, **sizes)
    # The call names its partitioner only by an address, so the compilation cache must be told which recipe it is.
    digest = hashlib.sha256(dumps(recipe)[0].encode()).hexdigest()

    def labelled(*arrays: Array) -> Any:
        with set_xla_metadata(warpfold_recipe=digest):
            return function(*arrays)

    return labelled


def _nearest_spec(x: Any, mesh: Any) -> PartitionSpec:
    """XLA may spread one mesh axis over two of an array's, which JAX fails to decode. A step along it finds one."""
    shards = x.sharding.devices_indices_map((mesh.size,) * x.ndim)
    moves = {
        name: max([(cut.start or 0, k) for k, cut in enumerate(shards[mesh.devices.take([1], axis).flat[0]])])
        for axis, name in enumerate(mesh.axis_names)
        if mesh.shape[name] > 1 and x.ndim
    }
    slowest_first = sorted([name for name in moves if moves[name][0]], key=moves.__getitem__, reverse=True)
    return PartitionSpec(*[tuple([name for name in slowest_first if moves[name][1] == k]) for k in range(x.ndim)])


class _Split(NamedTuple):
    local: Recipe
    inputs: list[PartitionSpec]
    outputs: list[PartitionSpec]


def _split(recipe: Recipe, mesh: Any, given: Sequence[PartitionSpec]) -> _Split:
    """Keep each input's sharding where the recipe can, with the first inputs served first. The rest is gathered."""
    axes, taken = separate_axes(recipe), set[str]()
    chosen: list[tuple[SeparateAxis, tuple[str, ...]]] = []
    for x, spec in zip(recipe.inputs, given):
        for position, entry in enumerate(spec):
            names = entry if isinstance(entry, tuple) else () if entry is None else (entry,)
            axis = next((axis for axis in axes if axis.get(x) == position), None)
            if axis and names and taken.isdisjoint(names) and _grain(axis) % _count(mesh, names) == 0:
                axes.remove(axis)
                taken.update(names)
                chosen.append((axis, names))

    def spec_of(step: Step) -> PartitionSpec:
        entries = {axis[step]: names for axis, names in chosen if step in axis}
        return PartitionSpec(*map(entries.get, range(len(step.shape))))

    local = shard(recipe, [(axis, _count(mesh, names)) for axis, names in chosen])
    return _Split(local, list(map(spec_of, recipe.inputs)), list(map(spec_of, recipe.outputs)))


def _count(mesh: Any, names: Sequence[str]) -> int:
    return math.prod([mesh.shape[name] for name in names])


def _grain(axis: SeparateAxis) -> int:
    """The most shards that an axis can be cut into."""
    return math.gcd(*[step.shape[position] for step, position in axis.items()])


def _rule(recipe: Recipe, operands: Sequence[tuple[int, ...]]) -> tuple[str, dict[str, int]]:
    """The separate axes in Shardy's einsum notation, with the sizes of the factors that never stand alone."""
    shared = {place: (f"s{k}", _grain(axis)) for k, axis in enumerate(separate_axes(recipe)) for place in axis.items()}
    sizes, alone = dict[str, int](), set[str]()

    def term(label: str, step: Step, shape: tuple[int, ...]) -> str:
        words = []
        for position, size in enumerate(shape):
            own = f"{label}_{position}"
            name, grain = shared.get((step, position), (own, size))
            if grain == size:
                alone.add(name)
            else:
                sizes.update({name: grain, own: size // grain})
            words.append(name if grain == size else f"({name} {own})")
        return " ".join(words)

    inputs = [term(f"i{k}", x, shape) for k, (x, shape) in enumerate(zip(recipe.inputs, operands))]
    outputs = [term(f"o{k}", y, y.shape) for k, y in enumerate(recipe.outputs)]
    return f"{', '.join(inputs)} -> {', '.join(outputs)}", {name: n for name, n in sizes.items() if name not in alone}
