"""A recipe: the whole of one call, as a graph of steps."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warpfold.program.steps import Input, Step


class Recipe(NamedTuple):
    name: str  # of the operation or the fused function, for messages
    inputs: tuple[Input, ...]
    outputs: tuple[Step, ...]
    is_tuple: bool = False  # whether the caller gets a tuple, even of one array

    def applied(self, inputs: Sequence[Step]) -> list[Step]:
        """The outputs, were the recipe applied to other steps of the same shapes."""
        copies: dict[Step, Step] = dict(zip(self.inputs, inputs))
        for step in in_order(self.outputs):
            if step not in copies:
                copies[step] = dataclasses.replace(step, operands=tuple([copies[x] for x in step.operands]))
        return [copies[step] for step in self.outputs]

    def pruned(self) -> tuple["Recipe", list[int]]:
        """The recipe without the inputs that it does not read, and the positions of those that it keeps."""
        needed = set(in_order(self.outputs))
        kept = [k for k, step in enumerate(self.inputs) if step in needed]
        return self._replace(inputs=tuple([self.inputs[k] for k in kept])), kept


def identity(like: Step) -> Recipe:
    """A plain copy."""
    x = Input(like.shape, like.dtype, ())
    return Recipe("copy", (x,), (x,))


def in_order(outputs: Iterable[Step]) -> list[Step]:
    """Every step that `outputs` need, each after its operands."""
    done: dict[Step, None] = {}
    pending = list(outputs)[::-1]
    while pending:
        for operand in pending[-1].operands:
            if operand not in done:
                pending.append(operand)
                break
        else:
            done[pending.pop()] = None
    return list(done)
