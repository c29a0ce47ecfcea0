"""Plans that run at once: place the arrays, allocate the results, launch."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from warpfold.arrays import numpy as numpy_arrays
from warpfold.arrays.library import Array, EagerLibrary, Placement, Plan, library_of
from warpfold.launch import executable
from warpfold.launch.executable import Executable
from warpfold.program import build
from warpfold.program.lowering import Buffer, Program, lower
from warpfold.program.matrices import are_upright, is_plainly_usable
from warpfold.program.recipe import Recipe, identity, in_order
from warpfold.program.steps import Input, Step
from warpfold.program.warp import Matrices, may_be_upright

MatrixCheck = Callable[[Sequence[Array]], bool]
checked_target: str | None = None  # see `warpfold.checking`
_FEW_MATRICES = 8  # up to which Python checks them faster than NumPy does


class Call:
    """A recipe lowered for particular arrays. Results go to the library and device of the first array."""

    def __init__(self, recipe: Recipe, arrays: Sequence[Array], out: Array | None) -> None:
        self.recipe = recipe
        self.libraries = [_eager_library(x) for x in arrays]
        self.places = [library.placement(x) for library, x in zip(self.libraries, arrays)]
        self.gpu = self.places[0].gpu
        for place in self.places:
            if place.gpu not in (None, self.gpu):
                raise ValueError(
                    f"the first array is on {device_name(self.gpu)} but another is on {device_name(place.gpu)}; move it"
                )
        self.uploads = [k for k, place in enumerate(self.places) if place.gpu != self.gpu]
        for k in self.uploads:
            self.places[k] = Placement(Buffer.contiguous(recipe.inputs[k].shape, recipe.inputs[k].dtype))
        if out is None:
            self.results = [Placement(Buffer.contiguous(step.shape, step.dtype), self.gpu) for step in recipe.outputs]
        else:
            self.results = [self._place_out(out)]

    def _place_out(self, out: Array) -> Placement:
        if self.recipe.is_tuple:
            raise TypeError("out= cannot be used when the result is a tuple")
        (result,), place = self.recipe.outputs, _eager_library(out).placement(out)
        if place.buffer.dtype != result.dtype:
            raise TypeError(f"out must have dtype {result.dtype}, not {place.buffer.dtype}")
        if place.buffer.shape != result.shape:
            raise ValueError(f"out must have shape {result.shape}, not {place.buffer.shape}")
        if place.gpu != self.gpu:
            raise ValueError(f"out must be on {device_name(self.gpu)}, not {device_name(place.gpu)}")
        if place.buffer.overlaps_itself():
            raise ValueError(f"out has cells that overlap (strides {place.buffer.strides} bytes); pass a plain array")
        return place

    @property
    def has_gpu_schedules(self) -> bool:
        return self.gpu is not None or checked_target == "cuda"

    def program(self) -> Program:
        recipe = self.recipe
        if any(place.pending for place in (*self.places, *self.results)):
            outputs = recipe.applied(list(map(_resolved, recipe.inputs, self.places)))
            recipe = recipe._replace(outputs=tuple(map(_resolved, outputs, self.results)))
        return lower(
            recipe,
            [place.buffer for place in self.results],
            [place.buffer for place in self.places],
            for_gpu=self.has_gpu_schedules,
        )


class _Variants(dict[bool, Executable]):
    """What runs a program, by whether its matrices are upright. On the host, each is built when it is first needed."""

    def __init__(self, program: Program) -> None:
        self.program, self.target = program, checked_target

    def __missing__(self, is_upright: bool) -> Executable:
        self[is_upright] = executable.on_host(self.program._replace(is_upright=is_upright), self.target)
        return self[is_upright]


def plan(recipe: Recipe, arrays: Sequence[Array], out: Array | None, *, checks_matrices: bool = True) -> Plan:
    call = Call(recipe, arrays, out)
    lead, handles = call.libraries[0], [library.handle() for library in call.libraries]
    in_host_memory = range(len(arrays)) if call.gpu is None else call.uploads
    program = call.program()
    looks = checks_matrices and not call.has_gpu_schedules and executable.gains_if_upright(program)
    looks = looks and may_be_upright(recipe.outputs)
    checks = matrix_checks(recipe, arrays, in_host_memory, "on a GPU", looks) if checks_matrices else []
    allocators = [lead.allocator(arrays[0], step.shape, step.dtype) for step in recipe.outputs]
    variants = _Variants(program)
    if call.gpu is not None:
        uploads = [len(allocators) + k for k in call.uploads]
        variants[False] = executable.on_gpu(program, lead.gpu(arrays[0]), uploads)

    def checked(arrays: Sequence[Array]) -> Executable:
        """What runs on these arrays, if their matrices are good."""
        is_upright = looks
        for check in checks:
            is_upright &= check(arrays)
        return variants[is_upright]

    fixed = None if checks else variants[looks]
    for k in call.uploads:
        handles[k] = lambda x, view=call.libraries[k].host_view: view(x).tobytes()  # type: ignore[misc]
    handle, allocate, is_tuple = handles[0], allocators[0], recipe.is_tuple

    def run(arrays: Sequence[Array], out: Array | None) -> Any:
        execute, results = fixed or checked(arrays), [each() for each in allocators]
        execute(*map(handle, results), *[each(x) for each, x in zip(handles, arrays)])
        return tuple(results) if is_tuple else results[0]

    def run_on_two(arrays: Sequence[Array], out: Array | None) -> Any:
        execute, result = fixed or checked(arrays), allocate()
        execute(handle(result), handle(arrays[0]), handles[1](arrays[1]))
        return result

    if out is None:  # the usual calls are spared a microsecond of loops
        if is_tuple or len(arrays) > 2:
            return run
        return run_on_two if len(arrays) == 2 else _on_one(fixed, allocate, handle) if fixed else run
    library, into = _eager_library(out), call.results[0].buffer
    out_handle = library.handle()
    # An input overlaps `out` if the distance between their first cells lies between these bounds.
    neighbours = [
        (
            k,
            call.libraries[k].address,
            place.buffer.origin - place.buffer.span - into.origin,
            place.buffer.origin + into.span - into.origin,
        )
        for k, place in enumerate(call.places)
        if k not in call.uploads
    ]
    detour: dict[str, Plan] = {}  # by name, since several threads may be making them at once

    def run_into(arrays: Sequence[Array], out: Array | None) -> Any:
        if not library.is_writable(out):
            raise ValueError(f"{recipe.name}: out is read-only; pass a writable array")
        first = library.address(out)
        for k, address, least, most in neighbours:
            if least < address(arrays[k]) - first < most:
                return run_through_temporary(arrays, out)
        (fixed or checked(arrays))(out_handle(out), *[each(x) for each, x in zip(handles, arrays)])
        library.written(out)
        return out

    def run_through_temporary(arrays: Sequence[Array], out: Array | None) -> Any:
        if "compute" not in detour:
            detour["compute"] = plan(recipe, arrays, None)
        temporary = detour["compute"](arrays, None)
        if "copy" not in detour:
            detour["copy"] = plan(identity(recipe.outputs[0]), [temporary], out)
        return detour["copy"]([temporary], out)

    return run_into


def _on_one(execute: Executable, allocate: Callable[[], Array], handle: Callable[[Array], object]) -> Plan:
    def run(arrays: Sequence[Array], out: Array | None) -> Any:
        result = allocate()
        execute(handle(result), handle(arrays[0]))
        return result

    return run


def matrix_checks(
    recipe: Recipe, arrays: Sequence[Array], in_host_memory: Collection[int], elsewhere: str, looks: bool = False
) -> list[MatrixCheck]:
    """For each stack of warp matrices that comes from host memory, a function that refuses bad ones.

    If it `looks` further, it says whether they are upright.
    """
    checks = []
    for step in in_order(recipe.outputs):
        if type(step) is Matrices:
            needed = in_order(step.operands)
            used = [k for k, source in enumerate(recipe.inputs) if source in needed]
            if not set(used) <= set(in_host_memory):
                step.refuse_square(elsewhere)
            elif used:
                checks.append(_matrix_check(step, used, recipe, arrays, looks))
    return checks


def _matrix_check(step: Matrices, used: list[int], recipe: Recipe, arrays: Sequence[Array], looks: bool) -> MatrixCheck:
    (given,) = step.operands
    if type(given) is Input:
        return _stack_check(step, used[0], _eager_library(arrays[used[0]]), looks)
    views = [(k, _eager_library(arrays[k]).host_view) for k in used]
    part = Recipe(recipe.name, tuple([recipe.inputs[k] for k in used]), (given,))
    compute = plan(part, [view(arrays[position]) for position, view in views], None)
    check = _stack_check(step, 0, numpy_arrays.LIBRARY, looks)
    return lambda arrays: check([compute([view(arrays[position]) for position, view in views], None)])


def _stack_check(step: Matrices, position: int, library: EagerLibrary, looks: bool) -> MatrixCheck:
    is_few, as_lists = 0 < math.prod(step.shape[:-2]) <= _FEW_MATRICES, library.host_lists()

    def check(arrays: Sequence[Array]) -> bool:
        matrices = arrays[position]
        if not (is_few and is_plainly_usable(as_lists(matrices), step.invert)):
            step.check(library.host_view(matrices))
        return looks and are_upright(library.host_view(matrices))

    return check


def _eager_library(x: Array) -> EagerLibrary:
    library = library_of(x)
    if not isinstance(library, EagerLibrary):  # any other call was intercepted
        raise TypeError("explain needs arrays in memory; pass NumPy arrays, such as one computed chunk of a Dask array")
    return library


def _resolved(step: Step, place: Placement) -> Step:
    for operation in place.pending:
        step = build.elementwise(operation, step)
    return step


def device_name(gpu: int | None) -> str:
    return "the CPU" if gpu is None else f"GPU {gpu}"
