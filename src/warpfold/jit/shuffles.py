"""Rearrangements of lanes across several vectors."""

from collections.abc import Mapping, Sequence

from llvmlite import ir

from warpfold.jit.value import BOOL, I8, Value, bits_in, integer, where

BLOCK_BYTES = 16  # shuffles that stay inside blocks of this size are the cheapest on every target
NO_BYTE = 0x80  # and above; see `permute_bytes`


def concatenate(vectors: Sequence[Value]) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    half = 1 << (len(vectors) - 1).bit_length() - 1
    first, second = concatenate(vectors[:half]), concatenate(vectors[half:])
    padded = second.pick([min(lane, second.lanes - 1) for lane in range(first.lanes)])
    return first.pick(range(first.lanes + second.lanes), padded)


def interleave(vectors: Sequence[Value], run: int = 1) -> list[Value]:
    """Lane 0 of each vector, then lane 1 of each, and so on, cut into vectors of the same length: a transposition."""
    count, lanes = len(vectors), vectors[0].lanes
    if run > 1:  # the same for runs of lanes; all numbers must be powers of two
        return _zip_all(vectors, run, lanes)
    if count & (count - 1) or lanes & (lanes - 1) or lanes == 1:
        whole = concatenate(vectors)
        return [
            whole.pick([k % count * lanes + k // count for k in range(i, i + lanes)])
            for i in range(0, whole.lanes, lanes)
        ]
    if count > lanes:  # side by side in longer vectors, several squares are transposed at once
        return _cut(_transposed([concatenate(vectors[first::lanes]) for first in range(lanes)], lanes), lanes)
    return _transposed(vectors, lanes)


def _transposed(vectors: Sequence[Value], span: int) -> list[Value]:
    """`interleave`, apart in each `span` lanes. There are at most that many vectors."""
    count, block = len(vectors), max(8 * BLOCK_BYTES // bits_in(vectors[0].element), 1)
    if count <= block:
        return _zip_all(vectors, 1, span)
    # Transpose every square of blocks in place, then move whole blocks.
    squares = [_zip_all(vectors[i : i + block], 1, block) for i in range(0, count, block)]
    pieces = [regroup(_zip_all(column, block, span), vectors[0].lanes * count // span) for column in zip(*squares)]
    return regroup([row for same_block in zip(*pieces) for row in same_block], vectors[0].lanes)


def every_nth(blocks: Sequence[Value], first: int, step: int) -> Value:
    """Every `step`-th lane of consecutive blocks, from `first`, which is under `step`. No shuffle crosses a block.

    A transposition undoes the step's even factor, which a block must hold. Then no two wanted lanes have the same place
    in their blocks: of RGBR GBRG BRGB, the reds are merged as they lie, and one shuffle puts them in order.
    """
    each, even = blocks[0].lanes, step & -step
    by_phase = sorted(range(each), key=lambda lane: lane % even)
    parted = [_in_blocks(concatenate(blocks[k::step]), by_phase) for k in range(step)]
    rows = [_zip_all(parted[k : k + even], each // even, each)[first % even] for k in range(0, step, even)]
    wanted = range(first // even, each * len(rows), len(rows))
    merged = _merged(rows, {at % each: at // each for at in wanted})
    return _in_blocks(merged, [at % each for at in wanted])


def interleave_in_blocks(vectors: Sequence[Value]) -> list[Value]:
    """`interleave` by the steps of `every_nth`, backwards. Only the last moves anything between blocks."""
    count, each, rows = len(vectors), 8 * BLOCK_BYTES // bits_in(vectors[0].element), []
    even = count & -count
    # For each place in the result's blocks: the group of `even` vectors that fills it, and from which lane.
    groups = [at % count // even for at in range(each * count // even)]
    lanes = [at // count * even + at % even for at in range(len(groups))]
    for zipped in zip(*[_zip_all(vectors[k : k + even], 1, each) for k in range(0, count, even)]):
        orders = [{at % each: lanes[at] for at, group in enumerate(groups) if group == k} for k in range(len(zipped))]
        moved = [_in_blocks(vector, [order[k] for k in range(each)]) for vector, order in zip(zipped, orders)]
        rows += [_merged(moved, dict(enumerate(groups[at : at + each]))) for at in range(0, len(groups), each)]
    return regroup([block for same in zip(*[_cut([row], each) for row in rows]) for block in same], vectors[0].lanes)


def _in_blocks(vector: Value, order: Sequence[int], other: Value | None = None) -> Value:
    """The same `pick` in each block."""
    return vector.pick([start + lane for start in range(0, vector.lanes, len(order)) for lane in order], other)


def _merged(vectors: Sequence[Value], sources: Mapping[int, int]) -> Value:
    """Each place in a block, from the vector that `sources` names for it."""
    merged = vectors[0]
    for number, other in enumerate(vectors[1:], 1):
        merged = _in_blocks(merged, [k + other.lanes * (sources[k] == number) for k in range(len(sources))], other)
    return merged


def dealt(count: int) -> list[int]:
    """An order of 64-bit lanes in which their 32-bit halves are parted, and put in order, without crossing blocks.

    For 8 lanes it is 0, 1, 4, 5, 2, 3, 6, 7.
    """
    return sorted(range(count), key=lambda lane: lane % max(count // 2, 1) * 8 // BLOCK_BYTES)


def regroup(vectors: Sequence[Value], lanes: int) -> list[Value]:
    """The same lanes in the same order, in vectors of another length."""
    length = vectors[0].lanes
    if length % lanes == 0:
        return _cut(vectors, lanes)
    if lanes % length == 0:
        return [concatenate(vectors[i : i + lanes // length]) for i in range(0, len(vectors), lanes // length)]
    return _cut([concatenate(vectors)], lanes)


def blend(mask: Value, value: Value, other: Value, *, lanes: int) -> Value:
    """`value` where `mask` is set, else `other`. The mask has a bit a lane, or is a vector of 0 and -1 like them."""
    if not mask.lanes:
        return where(mask.view(BOOL).pick(range(lanes)), value, other)
    return where(mask.view(I8) < 0, *[each.splat(lanes).view(I8) for each in (value, other)]).view(value.element)


def permute_bytes(windows: Sequence[Value], picks: Value, size: int) -> Value:
    """The bytes that `picks` name, as items of `size` bytes. Each of its parts has a window; see `Target`.

    Where a window is one block, the pick NO_BYTE gives zero.
    """
    width = max(windows[0].lanes, picks.lanes // len(windows), BLOCK_BYTES)
    count = width * len(windows)
    name = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b"}[count] if width == 16 else f"avx512.permvar.qi.{8 * count}"
    table = concatenate([_lengthened(window, width) for window in windows])
    permuted = picks.code.intrinsic(f"x86.{name}", table, _lengthened(picks, count), result=table.ir.type)
    return permuted.pick(range(picks.lanes)).view(integer(size))


def look_up(first: Value, second: Value, indices: Value) -> Value:
    """The bytes or words of two 64-byte vectors that `indices` name. Needs `Target.permutes_bytes`."""
    name = f"x86.avx512.vpermi2var.{'qi' if indices.element is I8 else 'd'}.512"
    low, high = first.view(indices.element), second.view(indices.element)
    return indices.code.intrinsic(name, low, indices, high, result=indices.ir.type)


def _lengthened(vector: Value, lanes: int) -> Value:
    undefined = vector.code.constant(vector.ir.type, ir.Undefined)
    return vector.pick([min(lane, vector.lanes) for lane in range(lanes)], undefined)


def _cut(vectors: Sequence[Value], lanes: int) -> list[Value]:
    return [vector.pick(range(i, i + lanes)) for vector in vectors for i in range(0, vector.lanes, lanes)]


def _zip_all(vectors: Sequence[Value], run: int, span: int) -> list[Value]:
    """Interleave runs of `run` lanes from all the vectors, apart in each `span` lanes, by rounds of pairs."""
    lanes, half = vectors[0].lanes, len(vectors) // 2
    low = [i // span * span + i % span // (2 * run) * run + i % run + i // run % 2 * lanes for i in range(lanes)]
    high = [lane + span // 2 for lane in low]
    for _ in range(half.bit_length()):
        vectors = [a.pick(order, b) for a, b in zip(vectors[:half], vectors[half:]) for order in (low, high)]
    return list(vectors)
