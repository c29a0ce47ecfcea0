"""Large results reuse memory, and nothing that a program can see says so."""

import concurrent.futures
import resource
import time
import weakref

import numpy as np
import pytest
import torch

import warpfold as wf
from tests.compare import assert_same
from tests.processes import HANG, in_new_process, run_in_a_fork
from tests.test_limits import megabytes
from warpfold.runtime import numpy_blocks, recycling

X = np.arange(1_200_007, dtype=np.int32)
LIBRARIES = pytest.mark.parametrize("x", [X, torch.from_numpy(X.copy())], ids=["numpy", "torch"])


@pytest.fixture(autouse=True)
def blocks_never_expire(monkeypatch):
    shelf = recycling._Shelf()
    shelf.closed.set()
    monkeypatch.setattr(recycling, "_shelf", shelf)


def recycled(x, shift=1):
    wf.roll(x, shift)
    return wf.roll(x, shift)


def address(x):
    return x.data_ptr() if isinstance(x, torch.Tensor) else x.ctypes.data


@LIBRARIES
def test_a_loop_takes_turns_between_two_blocks(x):
    y, seen = recycled(x), set()
    for shift in range(8):
        y = wf.roll(x, shift)
        seen.add(address(y))
        np.empty_like(X)  # would take a block that had been freed
        assert_same(np.asarray(y[::1000].tolist(), X.dtype), np.roll(X, shift)[::1000])
    assert len(seen) == len(recycling._shelf.blocks) == 2


@pytest.mark.parametrize(
    ("x", "hold", "read"),
    [
        (X, lambda y: y, np.asarray),
        (X, lambda y: y[:][:], np.asarray),
        (X, memoryview, np.asarray),
        (X, torch.from_numpy, np.asarray),
        (torch.tensor(X), lambda y: y.detach(), np.asarray),
        (torch.tensor(X), lambda y: y.numpy(), np.asarray),
        (torch.tensor(X), lambda y: y.untyped_storage(), lambda s: torch.tensor([]).int().set_(s).numpy()),
        (torch.tensor(X), torch.utils.dlpack.to_dlpack, lambda capsule: torch.from_dlpack(capsule).numpy()),
    ],
)
def test_memory_that_anything_refers_to_is_left_alone(x, hold, read):
    held = hold(recycled(x))
    for _ in range(3):
        wf.roll(x, 2)
    assert_same(read(held), np.roll(X, 1))


@pytest.mark.parametrize("hold", [lambda y: y, torch.Tensor.untyped_storage])
def test_a_mode_that_keeps_what_it_sees_does_not_free_a_block(hold):
    class Keeper(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            kept.append((args, result := function(*args, **kwargs or {})))
            return result

    x, kept = torch.tensor(X), []
    with Keeper():
        held = hold(recycled(x))
    kept.clear()
    assert wf.roll(x, 2).data_ptr() != held.data_ptr()


def test_an_array_owns_its_data_and_can_be_resized():
    for length in (5, 2 * len(X)):
        y = recycled(X)
        assert y.flags.owndata and y.base is None
        y.resize(length, refcheck=False)
        assert_same(y[:5], np.roll(X, 1)[:5])
        gone = weakref.ref(y)
        del y
        assert gone() is None
        assert_same(wf.roll(X, 2), np.roll(X, 2))
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_strings_get_the_zeroed_memory_that_numpy_asks_for():
    x = X.astype("U2")
    for shift in range(4):
        assert_same(wf.roll(x, shift), np.roll(x, shift))


@pytest.mark.parametrize(
    "spoil",
    [
        torch.Tensor.numpy,
        torch.Tensor.share_memory_,
        lambda y: y.untyped_storage().resize_(0),
        lambda y: setattr(y.untyped_storage(), "mark", 1),
    ],
)
def test_a_tensor_is_as_good_as_new(spoil):
    x = torch.tensor(X)
    spoil(recycled(x))
    y = wf.roll(x, 2)
    assert (y._version, y._base, y.is_shared(), y.storage_offset()) == (0, None, False, 0)
    assert not vars(y.untyped_storage())
    assert torch.equal(y.resize_(2 * len(X))[: len(X)], x.roll(2))


def test_a_tensor_takes_nothing_from_the_last_one_in_its_memory():
    x, addresses = torch.tensor(X), set()
    wf.roll(x, 1)
    for dtype, is_inference in (torch.int32, True), (torch.int32, False), (torch.int8, False), (torch.int8, True):
        with torch.inference_mode(is_inference):
            y = wf.roll(x.view(dtype).view(1, -1), 4, 1)
        assert y.is_inference() == is_inference and y.is_contiguous()
        assert is_inference or (y._version, y.add_(0)._version) == (0, 1)
        assert torch.equal(y, x.view(dtype).roll(4)[None]) and y.dtype == dtype
        addresses.add(y.data_ptr())
        del y
    assert len(addresses) == len(recycling._shelf.blocks) == 1


@LIBRARIES
def test_threads_never_share_a_block(x):
    def work(shift):
        return all(int(wf.roll(x, shift)[shift + 9]) == 9 for _ in range(100))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_the_shelf_is_bounded(monkeypatch):
    kept = [wf.roll(X, 1) for _ in range(recycling.MAX_BLOCKS + 4)]
    assert len(recycling._shelf.blocks) == recycling.MAX_BLOCKS
    monkeypatch.setattr(recycling, "MAX_BYTES", 3 * X.nbytes)
    kept.append(wf.roll(X, 1))
    assert len(recycling._shelf.blocks) == 3
    assert_same(kept[1], np.roll(X, 1))


def return_memory_when_idle():
    array = np.ones(40 << 20, np.uint8)
    for x in (array, torch.from_numpy(array)):
        wf.flip(x[:999])
        recycled(x[: recycling.LARGE])
        before = megabytes("resident")
        wf.flip(x)
        print(megabytes("resident") - before < 20)  # a single call keeps nothing
    for x in (array, torch.from_numpy(array)):
        for size in [*range(31, 20, -1), 40] * 3:  # the C library keeps blocks under 32 MB
            wf.flip(x[: size << 20])
        deadline = time.monotonic() + HANG
        while recycling._shelf.sweeping.locked() and time.monotonic() < deadline:
            time.sleep(0.05)
        print(megabytes("resident") - before < 80)
    recycled(X)
    run_in_a_fork(lambda: assert_same(recycled(X), np.roll(X, 1)))


def test_memory_goes_back_to_the_system(tmp_path):
    # With an empty cache the warm-up compiles, so LLVM's own pages are in memory before anything is measured.
    assert in_new_process(return_memory_when_idle, WARPFOLD_CACHE_DIR=str(tmp_path)) == ["True"] * 4 + ["0"]


def call_under_a_cap():
    x, sizes = np.ones(70 << 20, np.uint8), [n << 20 for n in range(60, 66)]
    for size in sizes:
        recycled(x[:size])
    recycling._shelf.forget()
    resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("mapped") + 110) << 20,) * 2)
    print(*[wf.roll(x[:size], 1)[-1] for size in sizes])


def test_idle_blocks_give_way_when_memory_runs_out():
    assert in_new_process(call_under_a_cap) == ["1"] * 6


def test_an_interrupt_leaves_numpy_its_own_allocator(monkeypatch):
    new_handler, set_handler = numpy_blocks._functions()

    def interrupted(handler):
        set_handler(handler)
        raise KeyboardInterrupt

    monkeypatch.setattr(numpy_blocks, "_functions", lambda: (new_handler, interrupted))
    with pytest.raises(KeyboardInterrupt):
        recycled(X)
    assert np._core.multiarray.get_handler_name() == "default_allocator"
