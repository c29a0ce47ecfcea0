"""What the PyTorch tests share: the devices, and calls that take every path of the derivatives."""

import pytest
import torch

import warpfold as wf

DEVICES = ["cpu", *([pytest.param("cuda", marks=pytest.mark.gpu)] if torch.cuda.is_available() else [])]
on_each_device = pytest.mark.parametrize("device", DEVICES)
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

# No sample lands on a pixel's edge, where a difference would straddle a kink.
MATRICES = [[[0.913, 0.317, -0.771], [-0.233, 1.139, 0.379]], [[1.211, -0.407, 1.133], [0.337, 0.719, -0.491]]]


def noise(*shape, device="cpu", dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).to(device)


def warp(x, matrix, **options):
    return wf.warp_affine(x, matrix, (3, 4), channels_last=False, **options)


@wf.fuse
def normalise(x, mean, scale):
    y = wf.roll((x - mean) * scale, 1, 1)
    return wf.permute(y)[::2], y / (scale * scale + 9)


# A function, and for each input its shape or its value.
CASES = {
    "permute": (lambda x: wf.permute(x, (2, 0, 1), conj=True), (2, 3, 4)),
    "roll": (lambda x: wf.roll(x, (1, -2), (0, 1)), (3, 5)),
    "flip": (lambda x: wf.flip(x, 1), (3, 5)),
    "pad": (lambda x: wf.pad(x, (1, 2), border="reflect"), (3, 4)),
    "rearrange": (lambda x: wf.rearrange(x, "a (b c) -> c (a b)", b=2), (3, 6)),
    "unfold": (lambda x: wf.unfold(x, (2, 3), padding=1, stride=2, fill=1.5), (1, 2, 4, 5)),
    "fold": (lambda x: wf.fold(x, (7,), (3,), stride=2, padding=1, border="wrap", reduce="mean"), (6, 4)),
    "warp": (warp, (2, 1, 4, 5), MATRICES),
    "cubic": (lambda x, m: warp(x, m, interpolation="cubic", border="edge", inverse=True), (1, 4, 5), MATRICES),
    "fused": (normalise, (4, 3), (3,), (4, 1)),
}


def case(name, device, dtype=torch.float64):
    """A function and its inputs, which need gradients."""
    function, *given = CASES[name]
    inputs = [
        noise(*each, dtype=dtype, seed=k) if isinstance(each, tuple) else torch.tensor(each, dtype=torch.float64)
        for k, each in enumerate(given)
    ]
    return function, [x.to(device).requires_grad_() for x in inputs]


def loss(function):
    """A scalar that depends on every cell of the results, and not linearly."""

    def total(*inputs):
        results = function(*inputs)
        return sum(y.sin().sum() for y in (results if isinstance(results, tuple) else (results,)))

    return total
