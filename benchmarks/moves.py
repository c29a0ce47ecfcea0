"""Factories for the operations that only move values: permute, roll, flip and pad."""

import math
from functools import partial

import cv2
import numpy as np

import warpfold as wf
from benchmarks.workload import Peer, Workload, everywhere

OPENCV_ITEMS = {1: np.uint8, 2: np.uint16, 4: np.float32, 8: np.float64}


def permute(x, axes, conj=False):
    if conj:
        peers = everywhere(lambda lib, a: lib.conj(lib.permute(a, axes)))
        return Workload(x, wf.permute, {"axes": axes, "conj": True}, peers)
    peers = everywhere(lambda lib, a: lib.permute(a, axes))
    if x.layout == "dense" and x.itemsize in OPENCV_ITEMS and (stack := _as_matrices(x.shape, axes)):
        peers["OpenCV"] = Peer("NumPy", partial(_opencv_transpose, stack, [x.shape[axis] for axis in axes]))
    return Workload(x, wf.permute, {"axes": axes}, peers)


def roll(x, shift, axis):
    return Workload(x, wf.roll, {"shift": shift, "axis": axis}, everywhere(lambda lib, a: lib.roll(a, shift, axis)))


def flip(x, axis):
    return Workload(x, wf.flip, {"axis": axis}, everywhere(lambda lib, a: lib.flip(a, axis)))


def pad(x, widths, border="constant"):
    peers = everywhere(lambda lib, a: lib.pad(a, widths, border))
    return Workload(x, wf.pad, {"pad_width": widths, "border": border}, peers)


def _as_matrices(shape, axes):
    """(count, rows, columns) if the permutation transposes a stack of matrices, which is all that OpenCV does fast."""
    start = next((i for i, axis in enumerate(axes) if axis != i), 0)
    split = axes[start]
    if list(axes[start:]) != [*range(split, len(axes)), *range(start, split)]:
        return None
    return math.prod(shape[:start]), math.prod(shape[start:split]), math.prod(shape[split:])


def _opencv_transpose(stack, shape, lib, x):
    count, rows, columns = stack
    out = np.empty((count, columns, rows), OPENCV_ITEMS[x.itemsize])
    for source, target in zip(x.view(out.dtype).reshape(stack), out):
        if columns <= 4:
            cv2.split(source[None], list(target[:, None]))
        elif rows <= 4:
            cv2.merge(list(source[:, None]), target[None])
        else:
            cv2.transpose(source, target)
    return out.view(x.dtype).reshape(shape)
