"""The processors that code is compiled for, and the compilation itself."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from warpfold.jit.exclusive import uses_llvm
from warpfold.jit.function import Function
from warpfold.jit.value import F16, F32, I8, I16, I32, POINTER, vector

_PTX_ARCHITECTURES = (75, 80, 86, 89, 90)  # the driver builds for anything newer from the last of these


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    converts_half: bool  # whether float16 conversions are instructions; LLVM would call a missing helper
    permutes_bytes: bool = False  # whether one instruction picks any bytes of 64-byte vectors
    optimizes: bool = True  # if not, a compile takes a tenth of the time

    @property
    def shuffle_bytes(self) -> int:
        """Of a vector whose bytes one instruction picks at will, each from its own window; 0 if none does."""
        return 64 if self.permutes_bytes else 32 * (self.vector_bytes >= 32)

    @property
    def window_bytes(self) -> int:
        """Of each part of that vector that has a window of its own."""
        return 64 if self.permutes_bytes else 16

    @property
    def has_bit_masks(self) -> bool:
        return self.vector_bytes == 64

    def shuffles_in_blocks(self, size: int) -> bool:
        """Whether no one instruction picks items of `size` bytes from all the blocks of two vectors."""
        return size in {32: (1, 2, 4), 64: (1,)}.get(self.vector_bytes, ()) and not self.permutes_bytes

    def masks_loads(self, size: int) -> bool:
        """Whether a load of items of `size` bytes can leave lanes out, at no cost."""
        return size <= 8 and (self.has_bit_masks or (self.vector_bytes == 32 and size >= 4))

    @property
    def streams_slowly(self) -> bool:
        """Whether stores past the caches gain only on long runs, and lose on rows a large power of two apart."""
        return self.cpu in ("znver1", "znver2", "znver3")

    @property
    def has_slow_last_cache(self) -> bool:
        """Whether a core reaches it little faster than memory, as in Intel's servers."""
        return self.cpu.endswith(("rapids", "-server")) or self.cpu in ("skylake-avx512", "cascadelake", "cooperlake")

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")


@cache
@uses_llvm
def host() -> Target:
    """This machine's CPU, or the one that WARPFOLD_CPU names, less what this machine lacks."""
    present, triple = llvm.get_host_cpu_features(), llvm.get_process_triple()
    if name := os.environ.get("WARPFOLD_CPU"):
        lacking = [f"-{feature}" for feature, has in present.items() if not has]
        return named_cpu(triple, name, ",".join(lacking + ["+64bit"] * ("64bit" in present)))
    width = 64 if present.get("avx512bw") else 32 if present.get("avx2") else 16
    converts_half, permutes_bytes = present.get("f16c", True), present.get("avx512vbmi", False)
    return Target(triple, llvm.get_host_cpu_name(), present.flatten(), width, converts_half, permutes_bytes)


def named_cpu(triple: str, name: str, features: str = "") -> Target:
    """A CPU by its LLVM name. LLVM does not list a name's features, so they are read from a sample of its code."""
    code = Function(ir.Module(), "sample", [POINTER])
    (pointer,) = code.arguments
    items = code.load(pointer, vector(I8, 64))
    code.store(pointer, items.pick([lane * 7 % 64 for lane in range(64)]) + items)
    code.store(code.offset(pointer, 64), code.load(pointer, F32).to(F16).view(I16))
    code.finish()
    text = assembly(code.module, Target(triple, name, features, 0, False))
    width = 64 if re.search("vpaddb.*zmm", text) else 32 if re.search("vpaddb.*ymm", text) else 16
    return Target(triple, name, features, width, not re.search("truncsfhf|f2h", text), "vpermb" in text)


def cuda(capability: int) -> Target:
    """An NVIDIA GPU of compute capability major · 10 + minor."""
    architecture = max((known for known in _PTX_ARCHITECTURES if known <= capability), default=capability)
    return Target("nvptx64-nvidia-cuda", f"sm_{architecture}", "+ptx81", 16, True)  # 8.1 takes arguments past 4 KB


def machine(target: Target) -> Any:
    _initialize()
    family = llvm.Target.from_triple(target.triple)
    reloc, model = ("pic", "small") if _has_near_constants(target.triple) else ("default", "jitdefault")
    level = 2 if target.optimizes else 0
    # LLVM would shuffle with AMD's SSE4a, which has no AVX form: among AVX code, each use costs hundreds of cycles.
    features = ",".join(filter(None, (target.features, "-sse4a" * target.triple.startswith("x86"))))
    return family.create_target_machine(target.cpu, features, level, reloc, codemodel=model, jit=True)


@uses_llvm
def assembly(module: Any, target: Target) -> str:
    backend = machine(target)
    return str(backend.emit_assembly(_prepared(module, target, backend)))


@uses_llvm
def binary(module: Any, target: Target) -> bytes:
    """What the target's loader takes: PTX for a GPU, an object file for a CPU."""
    if target.is_gpu:
        return assembly(module, target).encode()
    backend = machine(target)
    return bytes(backend.emit_object(_prepared(module, target, backend)))


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _has_near_constants(triple: str) -> bool:
    """Whether code reaches its constants by 32-bit offsets, which saves an instruction for each."""
    return triple.startswith("x86")


def _call_through_table(module: Any) -> None:
    """The loader reserves room for a table of addresses. It forgets the other way, by stubs, and then aborts."""
    module.add_named_metadata("llvm.module.flags", [I32(1), "RtLibUseGOT", I32(1)])
    for function in module.functions:
        if function.is_declaration:
            function.attributes.add("nonlazybind")


def _prepared(module: Any, target: Target, backend: Any) -> Any:
    module.triple, module.data_layout = backend.triple, str(backend.target_data)
    if _has_near_constants(module.triple):
        _call_through_table(module)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    if target.optimizes:
        _optimize(parsed, backend)
    return parsed


def _optimize(parsed: Any, backend: Any) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False  # kernels do all three
    passes = llvm.create_pass_builder(backend, tuning)
    manager = passes.getModulePassManager()
    manager.run(parsed, passes)
    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)  # llvmlite forgets to, at 80 KB a kernel
    manager.detach()
