"""What `torch.compile` reads in place of `dispatch.call`. Only it imports this, since Dynamo is slow to load."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.utils._pytree import tree_map_only

from warpfold.arrays.dispatch import Builder, call

_builders: WeakValueDictionary[int, Builder] = WeakValueDictionary()


def call_in_graph(builder: Builder, arrays: tuple[Any, ...], arguments: tuple[Any, ...], out: Any) -> Any:
    if not isinstance(arrays[0], torch.Tensor) or not (out is None or isinstance(out, torch.Tensor)):
        torch._dynamo.graph_break(msg="a warpfold call joins a graph only if its first array and out are tensors")
    _remember(builder)
    tensors = [torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in arrays]
    return _call(id(builder), tensors, arguments, out)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _remember(builder: Builder) -> None:
    """A graph cannot hold a function, so it holds the builder's `id`, which Dynamo guards."""
    _builders[id(builder)] = builder


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call(builder: int, arrays: list[Any], arguments: tuple[Any, ...], out: Any) -> Any:
    """Dynamo does not look inside. The next stage runs it on fake tensors, and records the operator."""
    arrays, arguments = tree_map_only(torch.SymFloat, float, (arrays, arguments))
    return call(_builders[builder], tuple(arrays), arguments, out)


# After a graph break, the call runs as plain Python.
set_code_exec_strategy(call.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
