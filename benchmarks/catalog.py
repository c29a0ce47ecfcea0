"""The named workloads."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import chains
from benchmarks.moves import permute, roll
from benchmarks.training import compiled, train
from benchmarks.warps import warp
from benchmarks.windows import fold, unfold
from benchmarks.workload import Case

CASES = {
    "permute-2d": Case(permute, "float32", (4000, 3000), gpu=8, axes=(1, 0)),
    "permute-nchw-nhwc": Case(permute, "float16", (32, 96, 56, 56), gpu=16, axes=(0, 2, 3, 1)),
    "permute-hwc-chw": Case(permute, "uint8", (4, 1080, 1920, 3), gpu=8, axes=(0, 3, 1, 2)),
    "permute-conj": Case(permute, "complex64", (16, 500, 600), gpu=8, axes=(0, 2, 1), conj=True),
    "permute-6d": Case(permute, "float32", (12, 15, 16, 15, 16, 15), gpu=8, axes=(5, 3, 1, 4, 0, 2)),
    "permute-heads": Case(permute, "float16", (4, 2048, 16, 64), gpu=16, axes=(0, 2, 1, 3)),
    "roll-nhwc": Case(roll, "float16", (32, 56, 56, 96), gpu=16, shift=(-3, -3), axis=(1, 2)),
    "roll-fftshift": Case(roll, "float32", (8, 1023, 1023), gpu=8, shift=(511, 511), axis=(1, 2)),
    "roll-4d": Case(roll, "float32", (16, 30, 100, 200), gpu=8, shift=(1, -7, 13, 5), axis=(0, 1, 2, 3)),
    "unfold-1d": Case(unfold, "float32", (8, 64, 4000), gpu=8, kernel=(5,), padding=4, dilation=2),
    "unfold-3x3": Case(unfold, "float32", (8, 64, 56, 56), gpu=8, kernel=(3, 3), padding=1),
    "unfold-7x7s2": Case(unfold, "float16", (8, 3, 224, 224), gpu=16, kernel=(7, 7), stride=2, padding=3),
    "unfold-nhwc": Case(unfold, "uint8", (16, 56, 56, 64), gpu=16, kernel=(3, 3), padding=1, channels_last=True),
    "unfold-3d": Case(unfold, "float32", (1, 8, 32, 48, 48), gpu=8, kernel=(3, 3, 3), padding=1),
    "fold-1d": Case(fold, "float32", (8, 64, 4000), gpu=8, kernel=(5,), padding=4, dilation=2),
    "fold-3x3": Case(fold, "float32", (8, 64, 56, 56), gpu=8, kernel=(3, 3), padding=1),
    "fold-8x8s4": Case(fold, "float32", (4, 3, 512, 512), gpu=8, kernel=(8, 8), stride=4),
    "warp-nchw": Case(warp, "float32", (32, 3, 224, 224), gpu=16),
    "warp-nchw-f64": Case(warp, "float64", (8, 3, 384, 384), gpu=8),
    "warp-features": Case(warp, "float32", (4, 64, 128, 128), gpu=8),
    "warp-hwc-u8": Case(warp, "uint8", (2, 1080, 1920, 3), gpu=16, channels_last=True),
    "warp-1ch": Case(warp, "float32", (16, 1, 512, 512), gpu=16),
    "warp-1ch-hwc-u8": Case(warp, "uint8", (6, 1080, 1920, 1), gpu=8, channels_last=True),
    "warp-4ch": Case(warp, "float32", (16, 4, 256, 256), gpu=16),
    "warp-4ch-hwc-u8": Case(warp, "uint8", (2, 1080, 1920, 4), gpu=16, channels_last=True),
    "warp-features-hwc": Case(warp, "float32", (4, 128, 128, 64), gpu=8, channels_last=True),
    "warp-near-90": Case(warp, "float32", (6, 3, 512, 512), gpu=16, angle=(85, 95)),
    "warp-zoom-in": Case(warp, "float32", (32, 3, 128, 128), gpu=8, size=(384, 384), zoom=4),
    "warp-zoom-out": Case(warp, "uint8", (4, 1080, 1920, 3), gpu=16, size=(270, 480), zoom=0.25, channels_last=True),
    "warp-upright": Case(warp, "uint8", (2, 1080, 1920, 3), gpu=16, angle=(0, 0), zoom=1.5, channels_last=True),
    "warp-mostly-border": Case(warp, "float32", (32, 3, 224, 224), gpu=16, shift=0.6),
    "warp-mirrored": Case(warp, "float32", (32, 3, 224, 224), gpu=16, shift=0.3, border="symmetric"),
    "warp-nearest": Case(warp, "uint8", (2, 1080, 1920, 3), gpu=16, interpolation="nearest", channels_last=True),
    "warp-cubic": Case(warp, "float32", (32, 3, 224, 224), gpu=16, interpolation="cubic"),
    "warp-3d": Case(warp, "float32", (2, 1, 128, 128, 128), gpu=8),
    "warp-one-image": Case(warp, "uint8", (1, 4320, 7680, 3), channels_last=True),
    "chain-swin": Case(chains.swin, "float16", (32, 56, 56, 96), gpu=16, window=7, shift=3),
    "chain-swin-reverse": Case(chains.unswin, "float16", (32, 56, 56, 96), gpu=16, window=7, shift=3),
    "chain-swin-padded": Case(chains.swin, "float16", (32, 50, 60, 96), gpu=16, window=7, shift=3),
    "chain-patchify": Case(chains.patchify, "float32", (32, 3, 224, 224), gpu=16, patch=14),
    "chain-unpatchify": Case(chains.unpatchify, "float16", (32, 3, 224, 224), gpu=16, patch=14, to="float32"),
    "chain-pixel-shuffle": Case(chains.pixel_shuffle, "float32", (4, 12, 270, 480), gpu=16, factor=2, to="float16"),
    "chain-heads": Case(chains.split_heads, "float32", (4, 2048, 1024), gpu=8, heads=16, to="float16"),
    "chain-augment": Case(chains.augment, "uint8", (32, 256, 256, 3), gpu=16, size=(224, 224)),
    "chain-warp-patches": Case(
        chains.augment, "uint8", (32, 256, 256, 3), gpu=16, size=(224, 224), patch=14, to="float16"
    ),
    "chain-crop-flip": Case(chains.crop_flip, "uint8", (32, 256, 256, 3), gpu=16, size=(224, 224)),
    "chain-frame": Case(chains.frame, "float32", (16, 160_000), gpu=8, size=400, hop=160),
    "chain-fold-scale": Case(
        chains.fold_scale, "float32", (8, 64, 56, 56), gpu=8, kernel=(3, 3), padding=1, to="float16"
    ),
    "train-unfold": Case(train, "float32", (8, 64, 56, 56), gpu=8, core=unfold, kernel=(3, 3), padding=1),
    "train-fold": Case(train, "float32", (8, 64, 56, 56), gpu=8, core=fold, kernel=(3, 3), padding=1),
    "train-roll": Case(train, "float16", (32, 56, 56, 96), gpu=16, core=roll, shift=(-3, -3), axis=(1, 2)),
    "train-warp": Case(train, "float32", (32, 3, 224, 224), gpu=16, core=warp),
    "train-warp-matrix": Case(train, "float32", (32, 3, 224, 224), gpu=16, core=warp, constants_too=True),
    "train-swin": Case(train, "float16", (32, 56, 56, 96), gpu=16, core=chains.swin, window=7, shift=3),
    "train-compiled": Case(compiled, "float32", (8, 64, 56, 56), gpu=8, core=unfold, kernel=(3, 3), padding=1),
    "train-compiled-8": Case(compiled, "float32", (32, 56, 56, 96), gpu=8, core=roll, calls=8, shift=(3,), axis=(1,)),
    "mid-permute-64k": Case(permute, "float32", (128, 128), axes=(1, 0)),
    "mid-permute-3m": Case(permute, "uint8", (720, 1280, 3), axes=(2, 0, 1)),
    "mid-roll-1m": Case(roll, "float32", (512, 512), shift=(256, 256), axis=(0, 1)),
    "mid-unfold-50k": Case(unfold, "float32", (1, 16, 28, 28), kernel=(3, 3), padding=1),
    "mid-fold-2m": Case(fold, "float32", (1, 64, 28, 28), kernel=(3, 3), padding=1),
    "mid-warp-150k": Case(warp, "uint8", (1, 224, 224, 3), channels_last=True),
    "mid-swin-600k": Case(chains.swin, "float16", (1, 56, 56, 96), window=7, shift=3),
    "small-permute": Case(permute, "float32", (8, 16, 32), axes=(2, 0, 1)),
    "small-unfold": Case(unfold, "float32", (1, 3, 16, 16), kernel=(3, 3), padding=1),
    "small-warp": Case(warp, "float32", (1, 3, 32, 32)),
}

# The transpositions of HPTT's benchmark (Springer, Su and Bientinesi, 2017), about 200 MB each.
HPTT = {
    f"hptt-{number:02}": Case(permute, "float32", case["shape"], axes=tuple(case["axes"]))
    for number, case in enumerate(json.loads(Path(__file__).with_name("hptt57.json").read_text())["cases"], 1)
}


def select(globs):
    """The cases that the globs name, in the catalog's order; without globs, all but HPTT's."""
    everything = CASES | HPTT
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in everything):
            raise ValueError(f"no workload matches {glob!r}; there are {', '.join(CASES)} and hptt-01 to hptt-57")
    chosen = {name: case for name, case in everything.items() if any(fnmatchcase(name, glob) for glob in globs)}
    return chosen or CASES
