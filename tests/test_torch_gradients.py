"""Autograd, in both modes and to any order, and torch.func."""

import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import warpfold as wf
from tests.torch_cases import CASES, MATRICES, case, loss, noise, normalise, on_each_device, warp
from warpfold.program.steps import Input

pytestmark = on_each_device


@pytest.mark.parametrize("name", CASES)
def test_both_modes_match_differences(device, name):
    assert gradcheck(*case(name, device), check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize("name", ["permute", "warp", "fused"])
def test_complex_values(device, name):
    assert gradcheck(*case(name, device, torch.complex128), check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize("name", ["unfold", "fold", "warp", "fused"])
def test_second_derivatives_match_differences(device, name):
    assert gradgradcheck(*case(name, device), check_fwd_over_rev=True, check_undefined_grad=False, fast_mode=True)


@pytest.mark.parametrize("name", ["roll", "warp", "fused"])
def test_torch_func_agrees_with_autograd(device, name):
    function, inputs = case(name, device)
    total, every = loss(function), tuple(range(len(inputs)))
    expected = grad(total(*inputs), inputs)
    inputs = tuple(x.detach() for x in inputs)
    for transform in (func.grad, func.jacrev, func.jacfwd):
        assert_close(transform(total, every)(*inputs), expected)
    value, pull_back = func.vjp(total, *inputs)
    assert_close(pull_back(torch.ones_like(value)), expected)
    assert_close(func.jvp(total, inputs, inputs)[1], sum((a * b).sum() for a, b in zip(expected, inputs)))


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_transforms_nest(device, outer, inner):
    ours, x = wf.fuse(lambda x: wf.roll(x, 1) * x * x), noise(3, device=device)
    assert_close(outer(inner(ours))(x), outer(inner(lambda x: x.roll(1) * x * x))(x))


@pytest.mark.parametrize("axes", [(1, None), (None, 0), (0, 0)])
def test_vmap_equals_a_loop(device, axes):
    images, matrices = noise(2, 2, 4, 5, device=device), torch.tensor(MATRICES, device=device)
    inputs = [x[0] if axis is None else x for x, axis in zip((images, matrices), axes)]
    members = [[x if axis is None else x.select(axis, k) for x, axis in zip(inputs, axes)] for k in range(2)]
    assert_close(func.vmap(warp, axes)(*inputs), torch.stack([warp(*each) for each in members]))


def test_a_captured_tensor_under_a_transform(device):
    x = noise(5, device=device)
    wf.roll(x, 1)  # leaves a plan for plain tensors
    assert_close(func.grad(lambda w: (wf.roll(x, 1) * w).sum())(x), x.roll(1))


def test_a_tangent_is_seen_after_a_plain_call(device):
    x, tangent = noise(2, 5, device=device)
    wf.roll(x, 1)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(wf.roll(forward_ad.make_dual(x, tangent), 1)), (x.roll(1), tangent.roll(1)))
        assert forward_ad.unpack_dual(wf.roll(x, 1)).tangent is None


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_gradients_round_once(device, dtype):
    x = noise(1, 2, 6, 7, device=device, dtype=dtype).requires_grad_()
    cotangent = noise(1, 18, 42, device=device, dtype=dtype)
    (gradient,) = grad(wf.unfold(x, 3, padding=1), x, cotangent)
    assert torch.equal(gradient, F.fold(cotangent.double(), (6, 7), 3, padding=1).to(dtype))


def test_eight_bit_gradients_are_moved_but_never_added(device):
    x = noise(1, 1, 4, 4, device=device).to(torch.float8_e4m3fn).requires_grad_()
    result = wf.roll(x, 1)
    assert torch.equal(grad(result, x, result)[0].float(), x.float())
    with pytest.raises(TypeError, match="would add values of dtype float8_e4m3fn"):
        wf.unfold(x, 2)


def test_gradients_have_the_same_bits_on_every_run_and_thread_count(device):
    x = noise(2, 3, 90, 100, device=device, dtype=torch.float32).requires_grad_()
    matrix = (torch.tensor(MATRICES, device=device) * 5).requires_grad_()  # many samples a pixel
    cotangent, before, runs = noise(2, 3, 200, 200, device=device, dtype=torch.float32), wf.get_num_threads(), []
    try:
        for threads in (1, 2, 3, 3):
            wf.set_num_threads(threads)
            runs.append(grad(wf.warp_affine(x, matrix, (200, 200)), (x, matrix), cotangent))
    finally:
        wf.set_num_threads(before)
    assert all(gradient.any() for gradient in runs[0])
    assert_close(runs[1:], runs[:1] * 3, rtol=0, atol=0)


def test_only_what_backward_reads_is_saved(device):
    def saved(function, *inputs):
        shapes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: shapes.append(x.shape), lambda _: None):
            function(*inputs)
        return shapes

    _, (x, matrix) = case("warp", device)
    assert saved(lambda x: wf.unfold(x, 2), x) == []
    assert saved(warp, x, matrix.detach()) == [matrix.shape]
    assert saved(warp, x, matrix) == [x.shape, matrix.shape]
    source = x * 2
    result, reference = wf.roll(source, 1), weakref.ref(source)
    del source
    assert result.requires_grad and reference() is None


def test_a_warm_step_builds_no_recipe(device, monkeypatch):
    function, inputs = case("warp", device)
    expected = grad(loss(function)(*inputs), inputs)
    monkeypatch.setattr(Input, "__init__", None)
    assert_close(grad(loss(function)(*inputs), inputs), expected)


@pytest.mark.parametrize("dtype", ["float64", ">f8"])
def test_changing_a_numpy_operand_later_leaves_the_gradient_alone(device, dtype):
    _, (x, matrix) = case("warp", device)
    host = np.array(MATRICES, dtype)
    total = loss(warp)(x, host)
    host[:] = 0
    assert_close(grad(total, x), grad(loss(warp)(x, matrix), x))


def test_changing_a_saved_tensor_is_noticed(device):
    _, (x, matrix) = case("warp", device)
    total = loss(warp)(x, matrix := matrix.detach())
    wf.flip(matrix, 0, out=matrix)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_a_host_matrix_gets_its_gradient_on_the_host(device):
    _, (x, matrix) = case("warp", device)
    host = matrix.detach().cpu().requires_grad_()
    assert_close(grad(loss(warp)(x, host), host)[0], grad(loss(warp)(x, matrix), matrix)[0].cpu())


def test_a_bad_host_matrix_is_refused_in_training_too(device):
    with pytest.raises(ValueError, match="is singular"):
        warp(case("warp", device)[1][0], np.zeros((2, 3)))


def test_unused_and_integer_results(device):
    _, (x, mean, scale) = case("fused", device)
    assert_close(grad(normalise(x, mean, scale)[0].sum(), x), grad(((x - mean) * scale).roll(1, 1)[:, ::2].sum(), x))
    whole, doubled = wf.fuse(lambda x: (x.astype("int32"), x * 2))(x)
    assert not whole.requires_grad
    assert_close(grad(doubled.sum(), x)[0], torch.full_like(x, 2))


def test_a_result_can_be_changed_in_place_and_checkpointed(device):
    x = noise(3, 5, device=device).requires_grad_()
    result = checkpoint(lambda x: wf.roll(x, 1, 1).mul_(3).sin(), x, use_reentrant=False)
    assert_close(grad(result.sum(), x)[0], 3 * (3 * x).cos())


def test_lazy_bits_on_inputs_and_cotangents(device):
    x, cotangent = noise(2, 3, 4, device=device, dtype=torch.complex128)
    x.requires_grad_()
    ours, theirs = wf.flip(x.conj(), 1), x.conj().flip(1)
    assert_close(grad(ours, x, cotangent.conj()), grad(theirs, x, cotangent.conj()))
    assert_close(grad(wf.flip(x.conj().imag, 1), x, cotangent.real), grad(x.conj().imag.flip(1), x, cotangent.real))


def test_out_is_refused_with_a_gradient(device):
    x, out = noise(2, 5, device=device)
    for source, target in [(x.clone().requires_grad_(), out), (x, out.clone().requires_grad_())]:
        with pytest.raises(ValueError, match="roll: out= cannot be used when a tensor needs a gradient"):
            wf.roll(source, 1, out=target)
        with torch.no_grad():
            assert_close(wf.roll(source, 1, out=target), x.roll(1))
    with forward_ad.dual_level(), pytest.raises(ValueError, match="needs a gradient"):
        wf.roll(forward_ad.make_dual(x, x), 1, out=out)


def test_a_numpy_result_cannot_carry_a_gradient(device):
    with pytest.raises(TypeError, match="the first array and out must be tensors"):
        warp(np.zeros((2, 1, 4, 5)), case("warp", device)[1][1])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_a_tangent_of_another_dtype(device, dtype):
    x = torch.arange(4.0, device=device)
    _, tangent = torch.func.jvp(lambda x: wf.roll(x, 1), (x,), (x.to(dtype),))
    assert tangent.tolist() == [3, 0, 1, 2]
