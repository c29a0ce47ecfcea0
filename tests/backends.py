"""Runs a call that is written with NumPy arrays on any array library, and checks what every result promises."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import reprlib
import types

import ml_dtypes  # noqa: F401  (teaches NumPy the names "bfloat16" and "float8_...")
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import warpfold as wf
from warpfold.arrays import dispatch
from warpfold.checking import checked
from warpfold.kernels import abstraction
from warpfold.kernels.cpu import excerpts, lines, passes, sample_schedules, staged_tiles, streaming
from warpfold.kernels.cuda import schedules as cuda_schedules
from warpfold.launch import executable
from warpfold.runtime import caches

HOST = ("numpy", "cpu-checked", "cuda-on-host")
GPU = ("torch-cuda", "cupy")
DEFAULT = (*HOST, *GPU)
FEW_CELLS = cuda_schedules.FEW_CELLS
TORCH = ("torch-cpu", "torch-cuda")
# One backend for each kind of array: for tests of arguments and adapters, where the schedule is beside the point.
LIBRARIES = ("numpy", "torch-cpu", *GPU)


@functools.cache
def is_available(name):
    if name in HOST:
        return True
    library = name.partition("-")[0]
    if importlib.util.find_spec(library) is None:
        return False
    return name not in GPU or importlib.import_module(library).cuda.is_available()


@contextlib.contextmanager
def use(name):
    if name in ("cpu-checked", "cuda-on-host"):
        with checked(name.partition("-")[0]):
            yield NumPyBackend()
    elif name in TORCH:
        yield TorchBackend(name.partition("-")[2])
    else:
        yield {"numpy": NumPyBackend, "cupy": CuPyBackend}[name]()


@contextlib.contextmanager
def planning_with(*settings):
    with pytest.MonkeyPatch.context() as patch:
        for setting in settings:
            patch.setattr(*setting)
        dispatch.forget_plans()
        yield
    dispatch.forget_plans()


def wide_indices(wanted=True):
    """Gives small arrays the kernels with 64-bit indices, which otherwise only huge ones get."""
    return planning_with(*[(abstraction, "_NARROW", 0)] * wanted)


def few_cells(count):
    """Sets the size up to which a GPU takes its plainest schedule."""
    return planning_with((cuda_schedules, "FEW_CELLS", count))


def no_caches(wanted=True):
    """Gives small arrays the CPU's kernels that store past the caches."""
    settings = [(lines, "LARGE", 0), (streaming, "LEAST_STREAMED", 0), (streaming, "LEAST_STAGED", 0)]
    settings += [(caches, "last_level_bytes", lambda: 0), (passes, "APART", 0)]
    return planning_with(*settings * wanted)


def all_large():
    """Gives small arrays the CPU's kernels that only a large call repays."""
    return planning_with((lines, "LARGE", 0), (passes, "APART", 0))


@contextlib.contextmanager
def staging_rows():
    """On any CPU, plans every transposition through a stage of many rows if it can, and gives the schedules."""
    zen3 = types.SimpleNamespace(host=lambda: types.SimpleNamespace(streams_slowly=True))
    unstreamed = staged_tiles, "is_streamed", lambda *args, **options: False
    with no_caches(), planning_with((staged_tiles, "targets", zen3), unstreamed), schedules_chosen() as chosen:
        yield chosen


def excerpting():
    """On any CPU, plans warps of any size with excerpts if it can."""
    settings = [(excerpts, "FEWEST_PIXELS", 0), (excerpts, "competing_period", lambda stride: 1 << 20)]
    return planning_with(*settings, (sample_schedules, "patch_pitch", lambda sample: 0))


@contextlib.contextmanager
def schedules_chosen():
    """Gives a list of the schedules that are planned meanwhile, so that a test can see that it reached one."""
    chosen, choose = [], executable.schedules

    def recorded(program, **options):
        chosen.extend(schedules := choose(program, **options))
        return schedules

    with planning_with((executable, "schedules", recorded)):
        yield chosen


@contextlib.contextmanager
def recording(target):
    """Calls add their program for `target` to this list, and run nothing."""
    found = []
    with checked(target), pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "on_host", lambda program, checked: found.append(program) or (lambda *arrays: None))
        yield found


def address(array):
    return array.__array_interface__["data"][0]


def describe(value):
    if not isinstance(value, np.ndarray):
        return reprlib.repr(value) if len(repr(value)) > 400 else repr(value)
    values = f" values={value.tolist()}" if value.size <= 24 and value.dtype.kind in "iuf" else ""
    return f"<{value.dtype} shape={value.shape} strides={value.strides} address%64={address(value) % 64}{values}>"


class Backend:
    """What the backends share. Each supplies `supports`, `to_numpy`, `check_fresh` and `lend`."""

    def __call__(self, function, /, *args, **kwargs):
        """Call with the positional arrays and `out` in this library. Other keywords stay on the host."""
        # pytest shows this when the test fails, which is how a random case is reported.
        shown = [*map(describe, args), *(f"{key}={describe(value)}" for key, value in kwargs.items())]
        print(f"{getattr(function, '__name__', function)}({', '.join(shown)})")

        out = kwargs.pop("out", None)
        with self.lend(args, out) as (lent, lent_out):
            if out is not None:
                assert function(*lent, out=lent_out, **kwargs) is lent_out
                return out
            result = function(*lent, **kwargs)
            inputs = [theirs for ours, theirs in zip(args, lent) if isinstance(ours, np.ndarray)]
            parts = result if isinstance(result, tuple) else (result,)
            for part in parts:
                self.check_fresh(part, inputs)
            return tuple(map(self.to_numpy, parts)) if isinstance(result, tuple) else self.to_numpy(result)

    def explain(self, function, /, *args, **kwargs):
        with self.lend(args) as (lent, _):
            return wf.explain(function, *lent, **kwargs)

    def to_library(self, array):
        with self.lend([array]) as (lent, _):
            return lent[0]

    def dtypes(self, dtypes):
        """Those of `dtypes` that this library has."""
        return [dtype for dtype in map(np.dtype, dtypes) if self.supports(dtype)]

    def require(self, dtype):
        if not self.supports(np.dtype(dtype)):
            pytest.skip(f"this library has no {dtype}")


class NumPyBackend(Backend):
    def supports(self, dtype):
        return True

    def to_numpy(self, array):
        return array

    def check_fresh(self, result, inputs):
        assert type(result) is np.ndarray
        assert result.flags.c_contiguous and result.flags.writeable
        assert not any(np.may_share_memory(result, array) for array in inputs)

    @contextlib.contextmanager
    def lend(self, args, out=None):
        yield args, out


def allocation(array):
    """The bytes of the whole array that `array` is a view of."""
    root = owner = array
    while (owner := getattr(owner, "base", None)) is not None:
        root = owner if isinstance(owner, np.ndarray) else root
    low, high = byte_bounds(root)
    return np.frombuffer((ctypes.c_char * (high - low)).from_address(low), np.uint8)


class MirroringBackend(Backend):
    """Copies whole allocations and views them again, so that strides, alignment and overlaps survive the trip.

    Each supplies `can_view`, `upload` and `view`.
    """

    @contextlib.contextmanager
    def lend(self, args, out=None):
        mirrors = {}

        def mirror(array):
            host = allocation(array)
            key = address(host), host.size
            if key not in mirrors:
                mirrors[key] = self.upload(host, lead=address(host) % 64)
            return host, mirrors[key]

        def convert(array):
            if not isinstance(array, np.ndarray):
                return array
            self.require(array.dtype)
            if array.size == 0:
                return self.view(self.upload(np.zeros(64, np.uint8), lead=0), 0, array)
            if not self.can_view(array):
                if array is out:
                    pytest.skip("this library cannot express the strides of out")
                array = array.copy()
            copies.append(array)  # A freed copy's address could come back as another array's key.
            host, buffer = mirror(array)
            return self.view(buffer, address(array) - address(host) + address(host) % 64, array)

        copies = []
        lent = [convert(arg) for arg in args], convert(out)
        try:
            yield lent
        finally:
            # After an error too, so that a test can see that nothing was written.
            if isinstance(out, np.ndarray) and out.size:
                host, buffer = mirror(out)
                host[:] = self.to_numpy(buffer)[address(host) % 64 :]


class TorchBackend(MirroringBackend):
    def __init__(self, device):
        self.torch = importlib.import_module("torch")
        self.device = device

    def supports(self, dtype):
        return dtype.isnative and isinstance(getattr(self.torch, dtype.name, None), self.torch.dtype)

    def can_view(self, array):
        return all(step >= 0 and step % array.itemsize == 0 for step in (address(array), *array.strides))

    def upload(self, host, lead):
        buffer = self.torch.empty(lead + host.size, dtype=self.torch.uint8, device=self.device)
        buffer[lead:] = self.torch.from_numpy(host)
        return buffer

    def view(self, buffer, offset, like):
        tensor = self.torch.empty(0, dtype=getattr(self.torch, like.dtype.name), device=self.device)
        strides = [step // like.itemsize for step in like.strides]
        return tensor.set_(buffer.untyped_storage(), offset // like.itemsize, like.shape, strides)

    def to_numpy(self, tensor):
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        if tensor.numel() == 0:
            return np.empty(tensor.shape, dtype)
        # Through bytes, because Tensor.numpy() refuses bfloat16 and float8.
        flat = tensor.contiguous().as_strided((tensor.numel(),), (1,))
        return flat.view(self.torch.uint8).cpu().numpy().view(dtype).reshape(tensor.shape)

    def check_fresh(self, result, inputs):
        assert type(result) is self.torch.Tensor
        assert result.device.type == self.device
        assert result.is_contiguous() and not result.is_conj() and not result.is_neg()
        assert all(result.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr() for tensor in inputs)


class CuPyBackend(MirroringBackend):
    def __init__(self):
        self.cupy = importlib.import_module("cupy")

    def supports(self, dtype):
        return dtype.isnative and dtype.char in "?bhilqBHILQefdFD"

    def can_view(self, array):
        return True

    def upload(self, host, lead):
        buffer = self.cupy.empty(lead + host.size, np.uint8)
        buffer[lead:].set(host)
        return buffer

    def view(self, buffer, offset, like):
        return self.cupy.ndarray(like.shape, like.dtype, memptr=buffer.data + offset, strides=like.strides)

    def to_numpy(self, array):
        return array.get()

    def check_fresh(self, result, inputs):
        assert type(result) is self.cupy.ndarray
        assert result.flags.c_contiguous
        assert all(result.data.mem.ptr != array.data.mem.ptr for array in inputs)
