"""A function being generated: memory, calls and structured control flow."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir

from warpfold.jit.value import BOOL, I8, I32, I64, POINTER, Operand, Type, Value, bits_in, vector

T = TypeVar("T")
VOID = ir.VoidType()


class Function:
    """Emits each pure computation once, so that kernels can restate what they need instead of passing it around."""

    def __init__(
        self, module: Any, name: str, parameters: Sequence[Type], result: Type = VOID, *, internal: bool = False
    ) -> None:
        self.module = module
        self.ir = ir.Function(module, ir.FunctionType(result, parameters), name)
        self.ir.attributes.add("nounwind")
        self.ir.linkage = "internal" if internal else ""
        self._entry, self.builder = (ir.IRBuilder(self.ir.append_basic_block()) for _ in range(2))
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.arguments = [Value(self, argument) for argument in self.ir.args]
        self._scopes: list[dict[Hashable, Any]] = [{}, {}]  # what is already computed on the way to the current block
        self._allocated: list[Value] = []

    @property
    def is_for_gpu(self) -> bool:
        return bool(self.ir.calling_convention == "ptx_kernel")

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, unless its result under `key` is still in reach."""
        for scope in self._scopes:
            if key in scope:
                return scope[key]  # type: ignore[no-any-return]
        result = self._scopes[-1][key] = compute()
        return result

    def at_entry(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Like `once`, but computed at the start of the function."""
        builder, scopes = self.builder, self._scopes
        self.builder, self._scopes = self._entry, scopes[:1]
        result = self.once(key, compute)
        self.builder, self._scopes = builder, scopes
        return result

    def pure(self, instruction: str, *operands: Any) -> Value:
        def emit() -> Value:
            arguments = [operand.ir if type(operand) is Value else operand for operand in operands]
            return Value(self, getattr(self.builder, instruction)(*arguments))

        return self.once((instruction, *operands), emit)

    def constant(self, kind: Type, value: Any) -> Value:
        if isinstance(kind, ir.IntType):
            value &= (1 << kind.width) - 1
        return self.at_entry((kind, repr(value)), lambda: Value(self, ir.Constant(kind, value)))

    def lanes(self, element: Type, count: int) -> Value:
        """The vector 0, 1, 2, ..."""
        return self.constant(vector(element, count), list(range(count)))

    def intrinsic(self, name: str, *operands: Value, result: Type = None) -> Value:
        """A pure LLVM intrinsic; without `result`, one that is overloaded on the type of its operands."""
        if result is None:
            first = operands[0]
            lanes = f"v{first.lanes}" if first.lanes else ""
            name, result = f"{name}.{lanes}{first.element.intrinsic_name}", first.ir.type
        return self.once((name, *operands), lambda: self.call(f"llvm.{name}", result, *operands))

    def call(self, callee: str | Value, result: Type, *arguments: Value) -> Value:
        """Call a function by name or through a pointer."""
        signature = ir.FunctionType(result, [argument.ir.type for argument in arguments])
        if isinstance(callee, str):
            function = self.module.globals.get(callee) or ir.Function(self.module, signature, callee)
        else:
            function = copy.copy(callee.ir)
            function.type = signature.as_pointer()  # llvmlite reads the signature from there
        return Value(self, self.builder.call(function, [argument.ir for argument in arguments]))

    def offset(self, pointer: Value, distance: Value | int) -> Value:
        """`pointer` plus a number of bytes."""
        if isinstance(distance, int) and not distance:
            return pointer
        step = self.constant(I32, distance) if isinstance(distance, int) else distance
        return self.once((pointer, step), lambda: Value(self, self.builder.gep(pointer.ir, [step.ir], source_etype=I8)))

    def address(self, pointer: Value) -> Value:
        return self.pure("ptrtoint", pointer, I64)

    def item(self, array: Value, kind: Type, index: Value | int) -> Value:
        """A pointer to one of an array's items."""
        return self.offset(array, index * (bits_in(kind) // 8))

    def opaque(self, value: Value, register: str = "r") -> Value:
        """The same value, but LLVM no longer knows where it came from. `register` is the class that holds it."""
        signature = ir.FunctionType(value.ir.type, [value.ir.type])
        return Value(self, self.builder.asm(signature, "", f"={register},0", [value.ir], side_effect=False))

    def load(self, pointer: Value, kind: Type, align: int = 1) -> Value:
        return Value(self, self.builder.load(pointer.ir, typ=kind, align=align))

    def load_constant(self, pointer: Value, kind: Type, align: int = 1) -> Value:
        """Load from memory that does not change while the function runs."""

        def emit() -> Value:
            value = self.load(pointer, kind, align)
            value.ir.set_metadata("invariant.load", self.module.add_metadata([]))
            return value

        return self.once(("load", pointer, kind), emit)

    def load_masked(self, pointer: Value, kind: Type, mask: Value) -> Value:
        """Load the lanes of `mask`, and zero the others without touching their memory."""
        name = f"masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
        return self.intrinsic(name, pointer, self.constant(I32, 1), mask, self.constant(kind, None), result=kind)

    def store(self, pointer: Value, value: Value, align: int = 1) -> None:
        self.builder.store(value.ir, pointer.ir, align=align)

    def stream(self, pointer: Value, value: Value) -> None:
        """Store a vector past the caches, at a multiple of its size."""
        store = self.builder.store(value.ir, pointer.ir, align=value.lanes * bits_in(value.element) // 8)
        store.set_metadata("nontemporal", self.module.add_metadata([I32(1)]))

    def prefetch(self, pointer: Value) -> None:
        """Start to bring a line into the cache. Any address is safe."""
        hints = [self.constant(I32, hint) for hint in (0, 3, 1)]  # for reading, into the nearest cache, data
        self.once(("prefetch", pointer), lambda: self.call("llvm.prefetch.p0", VOID, pointer, *hints))

    def stack(self, size: int) -> Value:
        """Bytes of the function's own, aligned to a cache line."""

        def emit() -> Value:
            slot = self.builder.alloca(ir.ArrayType(I8, size))
            slot.type, slot.align = POINTER, 64
            return Value(self, slot)

        return self.at_entry(object(), emit)

    def heap(self, size: int) -> Value:
        """Like `stack`, for more than a thread's stack may hold. `size` is whole lines; `finish` frees it.

        It is allocated as the function starts, and may be used only if that `has_memory`.
        """

        def allocate() -> Value:
            memory = self.call("aligned_alloc", POINTER, self.constant(I64, 64), self.constant(I64, size))
            self.store(self._memory_flag(), self.has_memory() & ~self.address(memory).equals(0))
            return memory

        self._allocated.append(self.at_entry(object(), allocate))
        return self._allocated[-1]

    def has_memory(self) -> Value:
        """Whether all that is asked of the `heap`, before or after this, was given."""
        return self.load(self._memory_flag(), BOOL)

    def _memory_flag(self) -> Value:
        def emit() -> Value:
            self.store(flag := self.stack(1), self.constant(BOOL, 1))
            return flag

        return self.at_entry("has memory", emit)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.ir), self._scope():
            yield

    def branch(
        self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None], *, likely: bool | None = None
    ) -> None:
        with self.builder.if_else(condition.ir, likely) as branches:
            for branch, emit in zip(branches, (then, otherwise)):
                with branch, self._scope():
                    emit()

    def choose(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
        *,
        likely: bool | None = None,
    ) -> list[Value]:
        """The values of whichever branch runs."""
        ends: list[tuple[Sequence[Value], Any]] = []
        kinds: list[Type] = []

        def record(compute: Callable[[], Sequence[Value]]) -> None:
            results = compute()
            kinds[:] = [value.element for value in results]
            ends.append(([value.view(I64) if value.has_wide_lanes else value for value in results], self.builder.block))

        self.branch(condition, lambda: record(then), lambda: record(otherwise), likely=likely)
        (first, first_block), (second, second_block) = ends
        joined = [self._phi((a, first_block), (b, second_block)) for a, b in zip(first, second, strict=True)]
        return [value.view(kind) for value, kind in zip(joined, kinds)]

    @contextmanager
    def loop(self, start: Operand, stop: Value) -> Iterator[Value]:
        """Count from `start` up to `stop`. The body runs at least once."""
        with self._cycle([stop.pair(start)[1]]) as ((counter,), repeat_while):
            yield counter
            repeat_while(counter + 1 < stop, [counter + 1])

    def accumulate(
        self, count: Value, initial: Sequence[Value], step: Callable[[Value, list[Value]], Sequence[Value]]
    ) -> list[Value]:
        """Replace the values by `step(i, values)` for each i below `count`, and at least once."""
        with self._cycle([self.constant(count.element, 0), *initial]) as ((counter, *carried), repeat_while):
            results = list(step(counter, carried))
            repeat_while(counter + 1 < count, [counter + 1, *results])
        return results

    def advance(self, start: Value, stop: Value, step: Callable[[Value], Value]) -> None:
        """Count from `start` up to `stop` in steps of any length: `step` gives the next count."""
        with self._cycle([start]) as ((counter,), repeat_while):
            following = step(counter)
            repeat_while(following < stop, [following])

    def repeat(self, body: Callable[[], Value]) -> None:
        """Run `body` until it returns false."""
        with self._cycle([]) as (_, repeat_while):
            repeat_while(body(), [])

    def finish(self, result: Value | None = None) -> Value:
        """Return from the function. Gives its address."""
        for memory in self._allocated:
            self.call("free", VOID, memory)
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(result.ir)
        return Value(self, self.ir)

    @contextmanager
    def _cycle(self, initial: Sequence[Value]) -> Iterator[tuple[list[Value], Callable[[Value, list[Value]], None]]]:
        before, head = self.builder.block, self.ir.append_basic_block()
        self.builder.branch(head)
        self.builder.position_at_end(head)
        carried = [self._phi((value, before)) for value in initial]

        def repeat_while(condition: Value, updated: list[Value]) -> None:
            for phi, value in zip(carried, updated, strict=True):
                phi.ir.add_incoming(value.ir, self.builder.block)
            after = self.ir.append_basic_block()
            self.builder.cbranch(condition.ir, head, after)
            self.builder.position_at_end(after)

        with self._scope():
            yield carried, repeat_while

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append({})
        yield
        self._scopes.pop()

    def _phi(self, *incoming: tuple[Value, Any]) -> Value:
        phi = self.builder.phi(incoming[0][0].ir.type)
        for value, block in incoming:
            phi.add_incoming(value.ir, block)
        return Value(self, phi)
