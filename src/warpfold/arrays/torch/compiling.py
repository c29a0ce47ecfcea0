"""What `torch.compile` reads in place of `dispatch.call`. Only it imports this, since Dynamo is slow to load."""

import itertools
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.utils._pytree import tree_map_only

from warpfold.arrays.dispatch import Builder, call, name_of

_builders: WeakValueDictionary[str, Builder] = WeakValueDictionary()
_serials = itertools.count()


def call_in_graph(builder: Any, arrays: tuple[Any, ...], arguments: tuple[Any, ...], out: Any) -> Any:
    if not isinstance(arrays[0], torch.Tensor) or not (out is None or isinstance(out, torch.Tensor)):
        torch._dynamo.graph_break(msg="a warpfold call joins a graph only if its first array and out are tensors")
    _label(builder)
    tensors = [torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in arrays]
    return _call(builder.label, tensors, arguments, out)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _label(builder: Any) -> None:
    """A graph cannot hold a function, so it holds a label. As an attribute it is guarded, which `id` is not always."""
    if _builders.get(getattr(builder, "label", "")) is not builder:
        builder.label = f"{name_of(builder)} {next(_serials)}"
        _builders[builder.label] = builder


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call(label: str, arrays: list[Any], arguments: tuple[Any, ...], out: Any) -> Any:
    """Dynamo does not look inside. The next stage runs it on fake tensors, and records the operator."""
    arrays, arguments = tree_map_only(torch.SymFloat, float, (arrays, arguments))
    return call(_builders[label], tuple(arrays), arguments, out)


# After a graph break, the call runs as plain Python.
set_code_exec_strategy(call.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
