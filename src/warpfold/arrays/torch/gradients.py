"""Autograd and `torch.func`. Each derivative or batch of a rule is a rule too, so they nest to any depth."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.autograd import forward_ad

from warpfold.arrays.torch.running import Runner
from warpfold.program import build
from warpfold.program.batching import batched
from warpfold.program.derivatives import jvp, vjp
from warpfold.program.recipe import Recipe
from warpfold.program.steps import Input

Positions = tuple[int, ...]
T = TypeVar("T")
_unpack_dual: Callable[[Tensor], forward_ad.UnpackedDualTensor] = forward_ad.unpack_dual


class Rule(Runner):
    """A recipe that autograd and `torch.func` see. What is derived from it is kept, so a warm step derives nothing."""

    def __init__(self, recipe: Recipe, *, checks_matrices: bool = False) -> None:
        super().__init__(recipe, checks_matrices=checks_matrices)
        self.discrete = [k for k, step in enumerate(recipe.outputs) if step.dtype.kind in "biu"]
        self._derived: dict[Hashable, Any] = {}

    def apply(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if _is_transformed(tensors):
            return _Recorded.apply(self, *tensors)  # type: ignore[no-any-return, no-untyped-call]
        return _record(self, *tensors) if _is_differentiated(tensors) else self.run(tensors)

    def derived(self, derive: Callable[..., T], *arguments: Hashable) -> T:
        key = derive, arguments
        if key not in self._derived:
            self._derived[key] = derive(self.recipe, *arguments)
        return self._derived[key]  # type: ignore[no-any-return]


def is_recorded(tensors: Sequence[Tensor]) -> bool:
    """Whether autograd or `torch.func` may need to see a call."""
    return _is_transformed(tensors) or _is_differentiated(tensors)


def _is_differentiated(tensors: Sequence[Tensor]) -> bool:
    return forward_ad._current_level >= 0 or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))


def needs_gradient(x: Tensor) -> bool:
    return (x.requires_grad and torch.is_grad_enabled()) or _unpack_dual(x).tangent is not None


def _is_transformed(tensors: Sequence[Tensor]) -> bool:
    return torch._C._are_functorch_transforms_active() or any(map(is_functorch_wrapped_tensor, tensors))


def _backward(recipe: Recipe, varied: Positions, given: Positions) -> tuple[Rule, list[int]]:
    """The rule from cotangents of the `given` outputs, then some inputs, to gradients; and which inputs those are."""
    count = len(recipe.inputs)
    transposed = vjp(recipe._replace(outputs=tuple([recipe.outputs[k] for k in given])), varied)
    seeds = [Input(step.shape, step.dtype, ()) for step in transposed.inputs[count:]]
    outputs = transposed.applied([*recipe.inputs, *map(build.conjugate, seeds)])
    pruned, read = recipe._replace(outputs=tuple(map(build.conjugate, outputs))).pruned()
    # Results go to the first tensor's device, so a cotangent leads: an input may be on the host.
    return Rule(pruned._replace(inputs=(*seeds, *pruned.inputs))), read


def _forward(recipe: Recipe, varied: Positions) -> Rule:
    return Rule(jvp(recipe, varied))


def _batch(recipe: Recipe, axes: tuple[int | None, ...], size: int, checks_matrices: bool) -> Rule:
    return Rule(batched(recipe, axes, size), checks_matrices=checks_matrices)


def _present(tensors: Sequence[Tensor | None]) -> Positions:
    return tuple([k for k, x in enumerate(tensors) if x is not None])


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(rule: Rule, *tensors: Tensor) -> tuple[Tensor, ...]:
        return rule.run(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        rule, *tensors = inputs
        ctx.rule, ctx.devices = rule, [x.device for x in tensors]
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(*tensors)  # only until this call returns
        if rule.discrete:
            ctx.mark_non_differentiable(*[output[k] for k in rule.discrete])
        ctx.varied = tuple([k for k, x in enumerate(tensors) if x.requires_grad])
        if ctx.varied:
            _, ctx.saved = rule.derived(_backward, ctx.varied, tuple(range(len(output))))
            ctx.save_for_backward(*[tensors[k] for k in ctx.saved])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        gradients: list[Tensor | None] = [None] * len(ctx.devices)
        if given := _present(cotangents):
            rule, read = ctx.rule.derived(_backward, ctx.varied, given)
            saved = dict(zip(ctx.saved, ctx.saved_tensors))
            for k, gradient in zip(ctx.varied, rule.apply([cotangents[k] for k in given] + [saved[k] for k in read])):
                gradients[k] = gradient if gradient.device == ctx.devices[k] else gradient.to(ctx.devices[k])
        return None, *gradients

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        varied = _present(tangents)
        # PyTorch turns forward mode off here, which would hide this call from an outer `jvp` and give it zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [_unpack_dual(x).primal for x in ctx.saved_tensors]
            # A tangent may have another dtype, as that of a 0-d tensor times a Python float does.
            given = [tangent.to(x.dtype) for tangent, x in zip(tangents, primals) if tangent is not None]
            results = ctx.rule.derived(_forward, varied).apply(primals + given)
        return tuple([None if k in ctx.rule.discrete else result for k, result in enumerate(results)])

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], rule: Rule, *tensors: Tensor) -> tuple[tuple[Tensor, ...], int]:
        arguments = axes[1:], info.batch_size, rule.checks_matrices
        is_symbolic = isinstance(info.batch_size, torch.SymInt)  # and so no key
        batch = _batch(rule.recipe, *arguments) if is_symbolic else rule.derived(_batch, *arguments)
        return batch.apply(tensors), 0


# `apply` outside `torch.func`, less its binding of the signature of `forward`, which takes longer than a small call.
_record: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _Recorded).apply
