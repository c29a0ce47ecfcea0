"""Kinds of tensor, PyTorch's modes, and the drop-ins."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import grad
from torch.testing import assert_close

import warpfold as wf
import warpfold.torch
from tests.torch_cases import CASES, case, loss, noise, on_each_device, warp


@pytest.mark.parametrize("name", CASES)
def test_meta_tensors_give_shapes_and_gradients(name):
    function, inputs = case(name, "meta")
    results, expected = function(*inputs), function(*case(name, "cpu")[1])
    for result, real in zip(*[each if isinstance(each, tuple) else [each] for each in (results, expected)]):
        assert (result.shape, result.dtype, result.is_meta) == (real.shape, real.dtype, True)
    assert [g.shape for g in grad(loss(function)(*inputs), inputs)] == [x.shape for x in inputs]


def test_a_meta_matrix_cannot_warp_a_real_image():
    with pytest.raises(ValueError, match="first array is on cpu but another is on meta"):
        warp(noise(1, 4, 5), torch.empty(2, 3, device="meta"))


def test_fake_tensors_and_real_ones_in_their_mode():
    real = noise(2, 3)
    wf.permute(real)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        results = [wf.permute(x) for x in (real, mode.from_tensor(real))]
    assert [(y.shape, y.fake_mode) for y in results] == [((3, 2), mode)] * 2


@on_each_device
def test_parameters_and_plain_subclasses(device):
    class Tagged(torch.Tensor):
        pass

    x = torch.nn.Parameter(noise(5, device=device))
    for source in (x, x.as_subclass(Tagged)):
        assert_close(grad(wf.roll(source, 1), x, x.detach())[0], x.detach().roll(-1))


def test_tensors_without_memory_are_refused():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            return NotImplemented

    wf.roll(freed := torch.ones(5), 1)
    freed.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="roll: a Wrapper has no plain cells of its own"):
        wf.roll(torch.Tensor._make_wrapper_subclass(Wrapper, (5,)), 1)
    with pytest.raises(TypeError, match="roll: a tensor's memory was freed"):
        wf.roll(freed, 1)
    x = noise(5).requires_grad_()
    with pytest.raises(TypeError, match=r"use torch\.func\.vmap"):
        grad(wf.roll(x, 1), x, noise(2, 5), is_grads_batched=True)


def test_autograds_own_zeros_which_have_no_memory():
    assert_close(wf.pad(torch._efficientzerotensor(3), 1, fill=1), torch.tensor([1.0, 0, 0, 0, 1]))


def test_jit_trace_is_refused_since_it_would_record_nothing():
    wf.roll(x := noise(5), 1)
    with warnings.catch_warnings(action="ignore"), pytest.raises(TypeError, match=r"use torch\.compile"):
        torch.jit.trace(lambda x: wf.roll(x, 1), x)


@on_each_device
def test_autocast_leaves_dtypes_alone(device):
    x = noise(4, 4, device=device, dtype=torch.float32).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = wf.roll(x @ x, 1), (x @ x).roll(1)
        assert wf.roll(x, 1).dtype == torch.float32
    assert_close((ours, grad(ours, x, ours)), (theirs, grad(theirs, x, theirs)))


@on_each_device
def test_inference_mode_and_no_grad(device):
    x = noise(5, device=device).requires_grad_()
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode, torch.enable_grad):
        with mode():
            ours, theirs = wf.roll(x, 1), x.roll(1)
        assert (ours.requires_grad, ours.is_inference()) == (theirs.requires_grad, theirs.is_inference())
        assert_close(ours, theirs)


def test_the_default_device_has_no_say():
    x = noise(5)
    with torch.device("meta"):
        assert_close(wf.roll(x, 1), x.roll(1))


@on_each_device
@pytest.mark.parametrize("shape", [(2, 3, 7, 9), (6, 8, 3), (0, 2, 5, 5)])
@pytest.mark.parametrize("window", [(2,), ((2, 3), [2, 1], (1, 0), 2)])
def test_drop_ins_equal_pytorch(device, shape, window):
    x = noise(*shape, device=device).requires_grad_()
    cols = [library.Unfold(*window)(x) for library in (warpfold.torch, torch.nn)]
    images = [library.Fold(shape[-2:], *window)(each) for library, each in zip((warpfold.torch, torch.nn), cols)]
    assert_close(*cols, rtol=0, atol=0)
    assert_close(*images)
    assert_close(*[grad(image, x, x) for image in images])


def test_drop_ins_take_pytorchs_keywords_and_booleans():
    options = {"input": noise(2, 8, 9) > 0, "output_size": 4, "kernel_size": 2}
    assert_close(warpfold.torch.fold(**options), F.fold(**options))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("unfold", (noise(5, 5), 2), "input must have shape"),
        ("unfold", (noise(1, 5, 5, 5), (2, 2, 2)), "kernel_size must be one integer or two"),
        ("fold", (noise(1, 1, 4, 9), 4, 2), "input must have shape"),
        ("fold", (noise(1, 4, 8), 4, 2), "9 positions were expected"),
    ],
)
def test_drop_ins_refuse_what_pytorch_refuses(name, arguments, message):
    with pytest.raises((RuntimeError, IndexError)):
        getattr(F, name)(*arguments)
    with pytest.raises(ValueError, match=message):
        getattr(warpfold.torch, name)(*arguments)
