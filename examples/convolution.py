"""Convolution as `unfold` and a matrix product: dilated in 1-D, grouped in NHWC, and in 3-D."""

import numpy as np

import warpfold as wf


def causal_conv1d(x, weights, dilation):
    """(N, C, T) with weights (O, C, K). An output sees only its own time and earlier ones."""
    outputs, _, taps = weights.shape
    cols = wf.unfold(x, (taps,), dilation=dilation, padding=[((taps - 1) * dilation, 0)])
    return weights.reshape(outputs, -1) @ cols


def grouped_conv2d(x, weights, groups):
    """(N, H, W, C) with HWIO weights (KH, KW, C / groups, O), padded to the same size."""
    cols = wf.unfold(x, weights.shape[:2], padding="same", groups=groups, channels_last=True)
    products = cols @ wf.rearrange(weights, "h w i (g o) -> g (h w i) o", g=groups)
    return wf.rearrange(products, "n g (h w) o -> n h w (g o)", h=x.shape[1])


def conv3d(x, weights):
    """(N, C, D, H, W) with weights (O, C, KD, KH, KW), padded to the same size."""
    cols = wf.unfold(x, weights.shape[2:], padding="same", channels_last=False)
    return (weights.reshape(len(weights), -1) @ cols).reshape(len(x), -1, *x.shape[2:])


if __name__ == "__main__":
    random = np.random.default_rng(0).random
    print("1-D", causal_conv1d(random((2, 4, 100)), random((8, 4, 3)), dilation=4).shape)
    print("2-D", grouped_conv2d(random((2, 20, 30, 6)), random((3, 3, 3, 8)), groups=2).shape)
    print("3-D", conv3d(random((2, 2, 8, 10, 12)), random((4, 2, 3, 3, 3))).shape)
