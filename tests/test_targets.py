"""Every schedule: run with both widths of index and on older CPUs, and compiled for what this machine cannot run."""

import functools
import itertools
import math
import platform
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from llvmlite import ir

import warpfold as wf
from tests import backends, chains, emulation, generate, test_derivatives
from tests.compare import assert_same
from tests.conftest import SCALE
from tests.processes import in_new_process
from tests.samples import SAMPLES
from tests.schedules import AS_IF_LARGE, LARGE, SCHEDULES, STAGED_IN_ROWS
from warpfold.jit import cache, targets
from warpfold.kernels.abstraction import abstract
from warpfold.kernels.cpu import blocking, frame, schedules, staged_tiles, streaming
from warpfold.launch import executable
from warpfold.program.derivatives import jvp, vjp
from warpfold.runtime import caches, cuda, numpy_blocks, pool

EVERY = SCHEDULES | LARGE
SOME = list(SCHEDULES)[:: 5 if SCALE == 1 else 1]  # Each costs a compile, so only the long mode varies them all.
MOVES = [name for name in SCHEDULES if "warp" not in name]
PTXAS = shutil.which("ptxas") or next((p for root in sys.path for p in Path(root).glob("nvidia/*/bin/ptxas")), None)


@pytest.mark.parametrize("name", [name for name in EVERY if name not in SAMPLES or SCALE > 1])
def test_each_schedule(backend, rng, name):
    x = EVERY[name].input(rng)
    assert_same(EVERY[name].run(backend, x), EVERY[name].expected(x))


@pytest.mark.parametrize("name", SOME)
@pytest.mark.backends("cpu-checked", "cuda-on-host", "torch-cuda")
def test_64_bit_indices(backend, rng, name):
    with backends.wide_indices():
        test_each_schedule(backend, rng, name)


@pytest.mark.parametrize("name", [*MOVES[:: 2 if SCALE == 1 else 1], "warp-whole-lines"])
@pytest.mark.backends("cpu-checked")
def test_stores_past_the_caches(backend, rng, name):
    with backends.no_caches():
        test_each_schedule(backend, rng, name)


@pytest.mark.parametrize(("dtype", "to"), [("float32", "float16"), ("float32", "uint8"), ("int64", "int8")])
@pytest.mark.backends("numpy", "cpu-checked")
def test_a_cast_to_narrower_items_streams_whole_lines(backend, rng, dtype, to):
    x = rng.uniform(0, 100, (3, 4209)).astype(dtype)[:, 1:]
    with backends.no_caches(), backends.schedules_chosen() as chosen:
        assert_same(backend(wf.fuse(lambda x: x.astype(to)), x), x.astype(to))
    assert chosen[0].streamed_bytes


@pytest.mark.parametrize("name", AS_IF_LARGE)
@pytest.mark.backends("numpy", "cpu-checked")
def test_the_kernels_of_large_calls(backend, rng, name):
    x = AS_IF_LARGE[name].input(rng)
    with backends.all_large():
        assert_same(AS_IF_LARGE[name].run(backend, x), AS_IF_LARGE[name].expected(x))


@pytest.mark.parametrize("dtype, length", [("u2", 16), ("f4", 3), ("f4", 8), ("f8", 4)])
@pytest.mark.backends("numpy", "cpu-checked")
def test_short_padded_rows_of_interleaved_channels(backend, rng, dtype, length):
    x, widths = generate.bits(rng, (30, length, 2), dtype).transpose(0, 2, 1), ((0, 0), (0, 0), (1, 1))
    with backends.all_large():
        assert_same(backend(wf.pad, x, widths), np.pad(x, widths))


@pytest.fixture
def staging_rows():
    with backends.staging_rows() as chosen:
        yield chosen


@pytest.mark.seeded(12)
@pytest.mark.backends("numpy", "cpu-checked")
def test_a_stage_of_many_rows(backend, rng, staging_rows):
    dtype, channels = generate.pick(rng, [("u1", 1), ("u1", 3), ("u2", 1), ("u2", 2), ("f4", 1), ("c16", 1)])
    rows = generate.integer(rng, 130, generate.pick(rng, [300, 2500])) // np.dtype(dtype).itemsize + 8
    x = generate.bits(rng, (2, rows, generate.integer(rng, 130, 500), channels), dtype)
    gap = generate.pick(rng, [0, 0, 1, 70])
    whole = np.zeros((2, x.shape[2], rows + 2 * gap, channels), dtype)
    out = whole[:, :, gap : gap + rows]
    assert_same(backend(wf.permute, x, (0, 2, 1, 3), out=out), x.transpose(0, 2, 1, 3))
    assert staging_rows[0].inner.stage
    out[...] = 0
    assert not whole.view("u1").any()


@pytest.mark.parametrize("name", STAGED_IN_ROWS)
@pytest.mark.backends("numpy", "cpu-checked")
def test_a_stage_of_grouped_or_bordered_rows(backend, rng, name, staging_rows):
    x = STAGED_IN_ROWS[name].input(rng)
    assert_same(STAGED_IN_ROWS[name].run(backend, x), STAGED_IN_ROWS[name].expected(x))
    assert staging_rows[0].inner.stage


@pytest.mark.parametrize(
    ("cpu", "shape", "is_staged"),
    [
        ("znver5", (6, 1001, 777), True),
        ("znver5", (6, 1008, 777), False),  # The result's rows are whole lines.
        ("znver5", (2, 1001, 777), False),  # It fits the cache.
        ("znver5", (2100, 33, 65), False),  # Its rows are near each other.
        ("znver3", (6, 1008, 777), False),
        ("znver3", (32, 48, 3000), True),  # Its rows are too short to align.
    ],
)
def test_which_transpositions_are_staged(rng, cpu, shape, is_staged):
    schedule = transposition_on(rng, cpu, shape)
    assert bool(schedule.inner and schedule.inner.stage) == is_staged


@pytest.mark.parametrize(("shape", "is_cached"), [((2, 1008, 777), True), ((6, 1008, 777), False)])
def test_tasks_are_small_while_a_slow_cache_holds_the_arrays(rng, shape, is_cached):
    slow, fast = (transposition_on(rng, cpu, shape).loops for cpu in ("sapphirerapids", "znver5"))
    assert (math.prod(loop.block or 1 for loop in slow) < math.prod(loop.block or 1 for loop in fast)) == is_cached


def transposition_on(rng, cpu, shape):
    """Checks it, as planned for that CPU with 32 MB of cache, and gives its schedule."""
    other = types.SimpleNamespace(host=lambda: targets.host()._replace(cpu=cpu))
    settings = [(module, "targets", other) for module in (blocking, staged_tiles, streaming)]
    settings.append((caches, "last_level_bytes", lambda: 32 << 20))
    x = generate.bits(rng, shape, "float32")
    with backends.planning_with(*settings), backends.schedules_chosen() as chosen:
        assert_same(wf.permute(x, (0, 2, 1)), x.transpose(0, 2, 1))
    return chosen[0]


def test_caches_that_cpus_share_count_once(tmp_path, monkeypatch):
    for cpu, sharers in enumerate(["0-1", "0-1", "2-3", "2-3", "4-5"]):
        folder = tmp_path / f"cpu{cpu}/cache/index3"
        folder.mkdir(parents=True)
        (folder / "size").write_text("1024K\n")
        (folder / "shared_cpu_list").write_text(sharers)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1, 2}, raising=False)
    assert caches.last_level_bytes(tmp_path) == 2 << 20
    assert caches.last_level_bytes(tmp_path / "absent") == 32 << 20


@pytest.mark.parametrize("name", [name for name in SAMPLES if "warp" not in name])
@pytest.mark.backends("cuda-on-host", *backends.GPU)
def test_the_schedule_for_few_cells(backend, rng, name):
    with backends.few_cells(backends.FEW_CELLS):
        test_each_schedule(backend, rng, name)


@pytest.mark.backends("numpy", "cuda-on-host", *backends.GPU)
def test_small_images_of_any_size_share_kernels(backend, rng):
    def call_all(height, width):
        x = generate.bits(rng, (1, 2, height, width), "float32")
        assert_same(backend(wf.permute, x[0, 0]), x[0, 0].T)
        assert_same(backend(wf.roll, x, (5, 9), (2, 3)), np.roll(x, (5, 9), (2, 3)))
        backend(wf.unfold, x, 3, padding=1)
        return sum(wf.cache_info())

    with backends.few_cells(backends.FEW_CELLS):
        assert len({call_all(*size) for size in rng.integers(33, 100, (20, 2)).tolist()}) == 1


def check_on_this_cpu():
    with backends.use("numpy") as backend:
        for name in {
            *SOME,
            "fold-wide-items",
            *[name for name, sample in SCHEDULES.items() if "float16" in sample.dtype],
        }:
            test_each_schedule(backend, np.random.default_rng(0), name)
        for name in AS_IF_LARGE:
            test_the_kernels_of_large_calls(backend, np.random.default_rng(0), name)
        for dtype in map(np.dtype, ["float16", "bfloat16"]):
            every = np.arange(2**16, dtype="uint16").view(dtype)
            singles = generate.bits(np.random.default_rng(0), (2**16,), "float32")
            with np.errstate(all="ignore"):
                ties = (every[:-1].astype("float64") / 2 + every[1:].astype("float64") / 2).astype("float32")
                for x, to in [(every, np.dtype("float32")), (np.concatenate([singles, ties]), dtype)]:
                    actual, expected = wf.fuse(lambda x, to: x.astype(to))(x, to), x.astype(to)
                    nans = np.isnan(expected)
                    assert np.array_equal(np.isnan(actual), nans)
                    assert_same(actual[~nans], expected[~nans])
    print(targets.host().cpu)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_older_cpus(cpu):
    assert in_new_process(check_on_this_cpu, WARPFOLD_CPU=cpu)[-1] == cpu


def check_shuffles_in_blocks():
    """Against a protected page, since a window's last block and a padded pixel must not reach past the array."""
    rng = np.random.default_rng(0)

    def check(view, shape, dtype):
        x = view(generate.in_layout(rng, generate.bits(rng, shape, dtype), "page-end"))
        out = generate.blank_in_layout(rng, x.shape, x.dtype, "page-end")
        assert_same(wf.permute(x, range(x.ndim), out=out), x)

    for dtype, channels in itertools.product(["u1", "u2", "u4"], range(2, 9)):
        check(np.transpose, (77, channels), dtype)
        check(np.transpose, (channels, 77), dtype)
        check(lambda x: x[::-1].T, (77, channels), dtype)
        check(lambda x: x[:, -1], (77, channels), dtype)
    for channels in (3, 5, 6, 7):
        check(lambda x: x.swapaxes(0, 1), (19, 21, channels), "u1")
    print(targets.host().shuffles_in_blocks(1))


@pytest.mark.skipif(platform.machine() != "x86_64" or targets.host().vector_bytes < 32, reason="needs AVX2")
def test_channels_are_parted_and_joined_inside_blocks():
    assert in_new_process(check_shuffles_in_blocks, WARPFOLD_CPU="haswell")[-1] == "True"


def check_as_if_avx512():
    emulation.pretend_avx512()
    with backends.use("numpy") as backend:
        for name in ("warp-grey", "warp-mirrored", "warp-nearest-pixels", "many-windows", "shuffle-borders"):
            test_each_schedule(backend, np.random.default_rng(0), name)
    check_on_this_cpu()


@pytest.mark.skipif(platform.machine() != "x86_64" or targets.host().permutes_bytes, reason="for x86-64 without it")
def test_the_schedules_for_avx512():
    assert in_new_process(check_as_if_avx512)[-1] == targets.host().cpu


@functools.cache
def programs(target):
    """The programs of every schedule, warps' gradients and 16-bit casts."""
    with backends.recording(target) as found:
        for sample in EVERY.values():
            sample.call(np.empty(sample.shape, sample.dtype))
        for name in ("linear", "nearest"):  # on a GPU, the first gathers and the second scatters
            recipe, arrays = test_derivatives.traced(np.random.default_rng(0), name, np.float32)
            cotangent = np.empty(recipe.outputs[0].shape, "float32")
            test_derivatives.run(backends.NumPyBackend(), vjp(recipe, [0]), *arrays, cotangent)
        wf.fuse(lambda x: (x.astype("float16").astype("bfloat16") / 3).astype("uint8"))(np.empty(99))
        wf.fuse(lambda x: x.astype("float16") / 3)(np.broadcast_to(np.empty(7, "float32"), (128, 7)))
    return found


def test_a_transposition_into_gaps_unrolls_few_stores():
    with backends.recording("cpu") as found:
        wf.permute(np.empty((200, 300), "uint8"), out=np.empty((300, 400), "uint8")[:, ::2])
    (phase,) = schedules.schedule(*found[0].statements, targets.host()).phases
    assert np.prod([var.extent for var in (phase.lane, *phase.unrolled)]) <= 256


@pytest.mark.parametrize("triple, cpu", [("x86_64-unknown-linux-gnu", "haswell"), ("aarch64-linux-gnu", "generic")])
def test_a_chain_of_choices_gives_code_that_grows_by_steps(rng, triple, cpu):
    """The inverse of a 3-D matrix chooses among its twelve entries."""
    target, (recipe, arrays) = targets.named_cpu(triple, cpu), test_derivatives.traced(rng, "volume", np.float64)
    with backends.recording("cpu") as found:
        test_derivatives.run(backends.NumPyBackend(), jvp(recipe, [1]), *arrays, arrays[1])
    for statement in found[0].statements:
        template, module = abstract(schedules.schedule(statement, target), found[0].buffers, target)[0], ir.Module()
        frame.generate(template, target, False, module, "kernel")
        assert sum(len(block.instructions) for block in module.get_global("kernel").blocks) < 20_000


def test_avx_code_has_no_sse4a_instructions():
    """Among AVX instructions, each takes hundreds of cycles."""
    target = targets.named_cpu("x86_64-unknown-linux-gnu", "znver3")
    with backends.recording("cpu") as found:
        wf.permute(np.empty((5, 1000), "uint8")[:, ::2])
    module = ir.Module()
    template = abstract(schedules.schedule(*found[0].statements, target), found[0].buffers, target).template
    frame.generate(template, target, False, module, "kernel")
    assert not re.search(r"insertq|extrq\s+\$\d+, \$", targets.assembly(module, target))


def undefined_symbols(elf):
    section = np.dtype("u4, u4, u8, u8, u8, u8, u4, u4, u8, u8")
    sections = np.frombuffer(elf, section, int.from_bytes(elf[60:62], "little"), int.from_bytes(elf[40:48], "little"))
    ((_, _, _, _, start, size, names, *_),) = sections[sections["f1"] == 2].tolist()
    symbols = np.frombuffer(elf[start : start + size], "u4, u1, u1, u2, u8, u8")[1:].tolist()
    text = elf[sections[names]["f4"] :]
    return {text[name:].partition(b"\0")[0].decode() for name, _, _, home, _, _ in symbols if not home}


def test_aarch64_needs_no_helper_functions(monkeypatch):
    target, names = targets.named_cpu("aarch64-unknown-linux-gnu", "generic"), set()
    for program in programs("cpu"):
        for statement in program.statements:
            schedule = schedules.schedule(statement, target)
            template = abstract(schedule, program.buffers, target).template
            _, code = cache.machine_code(template, target, functools.partial(frame.generate, template, target, False))
            assert undefined_symbols(code) <= {"memcpy", "memset", "aligned_alloc", "free"}
            names.add(schedule.name)
    assert names >= {"rows", "tiles", "sample"}
    monkeypatch.setattr(targets, "host", lambda: target)
    _, launcher = cache.machine_code("launcher", target, pool._generate)
    _, allocator = cache.machine_code("allocator", target, numpy_blocks._generate)
    c_library = {"sched_yield", "aligned_alloc", "calloc", "realloc", "free"}
    assert undefined_symbols(launcher) | undefined_symbols(allocator) == {*cache._PYTHON_API, *c_library}


class Recorder:
    """A GPU that only keeps the PTX that it is given."""

    def __init__(self, capability):
        self.capability, self.kernels = capability, []

    def load(self, name, ptx):
        self.kernels.append(ptx.decode())


def architectures():
    text = subprocess.run([PTXAS, "--help"], capture_output=True, text=True).stdout if PTXAS else ""
    return sorted({int(number) for number in re.findall(r"'sm_(\d+)'", text)} - set(range(cuda.MIN_CAPABILITY)))


def assembled(programs, capability, folder):
    """The PTX of `programs`, each third one with 64-bit indices, after ptxas has taken it without a word."""
    device = Recorder(capability)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "device", lambda ordinal: device)
        for program, is_wide in zip(programs, itertools.cycle([False, False, True])):
            with backends.wide_indices(is_wide):  # A second input, such as a matrix, travels in the kernel's argument.
                executable.on_gpu(program, executable.Gpu(0, None, None), [2] * (program.arguments > 2))
    for ptx in device.kernels:
        assert ".extern" not in ptx
        (folder / "kernel.ptx").write_text(ptx)
        done = subprocess.run([PTXAS, f"-arch=sm_{capability}", "kernel.ptx"], cwd=folder, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    return "".join(device.kernels)


@pytest.mark.parametrize("capability", architectures() if SCALE > 1 else architectures()[:1] + architectures()[-1:])
def test_ptx_assembles(capability, tmp_path):
    text = assembled(programs("cuda"), capability, tmp_path)
    assert ".shared" in text and "add.f64" in text


@pytest.mark.skipif(not PTXAS, reason="no ptxas")
def test_a_chain_with_over_4_kb_of_numbers_assembles(tmp_path):
    def chain(ops, x):
        return functools.reduce(lambda y, k: ops.pad(y, 1, border="wrap")[2:, 2:, 2:], range(45), x)

    with backends.recording("cuda") as found:
        chains.fuse(chain)(np.empty((9, 9, 9), "float32"))
    text = assembled(found, 75, tmp_path)
    assert max(map(int, re.findall(r"_param_0\[(\d+)\]", text))) > 4096


@pytest.mark.skipif(not PTXAS, reason="no ptxas")
@pytest.mark.seeded(4)
def test_random_casts_assemble(rng, tmp_path):
    """The checked mode compiles GPU schedules for the host, so it cannot see what only LLVM's PTX back end refuses."""
    shape, dtype = generate.shape(rng, generate.integer(rng, 2, 3), 5_000), generate.pick(rng, generate.BLENDED[:8])
    x = generate.in_layout(rng, generate.numbers(rng, shape, dtype))
    middle = generate.pick(rng, [chains.arithmetic, chains.mix, chains.fold, chains.warp, chains.pad])
    with np.errstate(all="ignore"), backends.recording("cuda") as found:
        chains.fuse(chains.random_chain(rng, x, [chains.cast, middle, chains.cast, chains.permute])[0])(x)
    assert ".entry" in assembled(found, 90, tmp_path)
