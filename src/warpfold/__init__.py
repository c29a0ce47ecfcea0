"""Unfold, fold, permute, roll and affine warps at the speed of memory, on CPUs and NVIDIA GPUs."""

from warpfold.fusion.explain import explain
from warpfold.fusion.fuse import fuse
from warpfold.jit.cache import cache_info
from warpfold.ops.affine import affine_matrix
from warpfold.ops.moves import flip, pad, permute, roll
from warpfold.ops.patches import fold, unfold
from warpfold.ops.rearrange import rearrange
from warpfold.ops.warp import warp_affine
from warpfold.runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"
__all__ = [
    "affine_matrix",
    "cache_info",
    "explain",
    "flip",
    "fold",
    "fuse",
    "get_num_threads",
    "pad",
    "permute",
    "rearrange",
    "roll",
    "set_num_threads",
    "unfold",
    "warp_affine",
]
