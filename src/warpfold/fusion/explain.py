"""`explain`: what a call would run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from warpfold.arrays import eager
from warpfold.arrays.dispatch import Builder, Tracer, as_arrays, trace
from warpfold.errors import blame
from warpfold.fusion.fuse import fuse
from warpfold.launch.executable import schedules
from warpfold.program.printing import bytes_moved, describe


@dataclass(frozen=True)
class KernelPlan:
    schedule: str  # "rows", "tiles", "shuffle", "sample" or "general"
    bytes_read: int
    bytes_written: int
    index_map: str

    def __str__(self) -> str:
        traffic = f"reads {self.bytes_read:,} bytes, writes {self.bytes_written:,} bytes"
        return f"{self.schedule} schedule, {traffic}\n{self.index_map}"


@dataclass(frozen=True, repr=False)
class Plan:
    name: str
    device: str
    kernels: tuple[KernelPlan, ...]

    def __repr__(self) -> str:
        count = len(self.kernels)
        lines = [f"{self.name} on {self.device}: {count} kernel{'s' * (count != 1)}"]
        lines += [f"kernel {k}: {kernel}".replace("\n", "\n    ") for k, kernel in enumerate(self.kernels, 1)]
        return "\n".join(lines)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """The kernels that `function(*args, **kwargs)` would run, for an operation or a fused function. Runs nothing.

    >>> wf.explain(wf.roll, np.zeros((4, 100), np.float32), 1, axis=1)
    roll on the CPU: 1 kernel
    kernel 1: ... schedule, reads 1,600 bytes, writes 1,600 bytes
        for i < 4, j < 100:
            result[100·i + j] = input[100·i + wrap(j + 99, 100)]
    """
    if not getattr(function, "is_fused", False) and not getattr(function, "__module__", "").startswith("warpfold.ops."):
        function = fuse(function)
    out = _Explainer(kwargs.pop("out", None))
    return function(*args, out=out, **kwargs)  # type: ignore[no-any-return]


class _Explainer(Tracer):
    """Passed as `out`, it takes over the call."""

    def __init__(self, out: Any) -> None:
        self.out = out

    def take_call(self, builder: Builder, arrays: Sequence[Any], arguments: tuple[Any, ...], out: Any) -> Plan:
        arrays = as_arrays(builder, arrays)
        recipe = trace(builder, arrays, arguments, self.out)
        with blame(recipe.name):
            call = eager.Call(recipe, arrays, self.out)
        program = call.program()
        results, inputs = len(recipe.outputs), len(recipe.inputs)
        names = _numbered("result", results) + _numbered("input", inputs)
        names += [
            f"{'constant' if k in program.constants else 'temporary'}{k - program.arguments}" for k in program.own
        ]
        chosen = schedules(program, for_gpu=call.has_gpu_schedules)
        kernels = [
            KernelPlan(schedule.name, *bytes_moved(statement, program.buffers), describe(statement, names))
            for statement, schedule in zip(program.statements, chosen)
        ]
        return Plan(recipe.name, eager.device_name(call.gpu), tuple(kernels))


def _numbered(word: str, count: int) -> list[str]:
    return [word] if count == 1 else [f"{word}{k}" for k in range(count)]
