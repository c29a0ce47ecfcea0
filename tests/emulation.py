"""AVX-512's schedules on any CPU. LLVM splits the wide vectors itself, so only the permutes need stand-ins."""

from warpfold.jit import targets
from warpfold.jit.function import Function
from warpfold.jit.shuffles import concatenate
from warpfold.jit.value import I64, bits_in


def pretend_avx512():
    """For the rest of this process, which must not have compiled a kernel yet."""
    wide, intrinsic = targets.host()._replace(vector_bytes=64, permutes_bytes=True), Function.intrinsic

    def stand_in(code, name, *operands, result=None):
        if name.startswith("x86.avx512.permvar"):
            return looked_up(*operands)
        if name.startswith("x86.avx512.vpermi2var"):
            return looked_up(concatenate(operands[::2]), operands[1])
        return intrinsic(code, name, *operands, result=result)

    targets.host, Function.intrinsic = lambda: wide, stand_in


def looked_up(table, indices):
    code, size = table.code, bits_in(table.element) // 8
    items, places = code.stack(table.lanes * size), code.stack(indices.lanes * size)
    code.store(items, table)
    code.store(places, indices)
    with code.loop(0, code.constant(I64, indices.lanes)) as lane:
        place = code.offset(places, lane * size)
        index = code.load(place, table.element).to(I64) & table.lanes - 1
        code.store(place, code.load(code.offset(items, index * size), table.element))
    return code.load(places, indices.ir.type)
