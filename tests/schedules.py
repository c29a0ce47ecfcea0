"""Calls that between them reach every schedule of both targets, and each of its branches."""

from tests.samples import NUDGE, SAMPLES, SHEAR, sample, warp

SHRINK = [[3, 0.5, -2], [-0.5, 3, 4]]  # Too sparse for a patch, so its taps are gathered.
LAST = {"channels_last": True}

SCHEDULES = SAMPLES | {
    "one-cell": sample("flip", "complex128", (1,)),
    "long-rows": sample("roll", "uint8", (3, 1203), 77, 1),
    "long-padded-rows": sample("pad", "float16", (5, 1100), ((0, 0), (3, 1))),
    "long-odd-rows": sample("unfold", "uint8", (1, 1, 5, 2051), (3, 3), padding=1),
    "joined-rows": sample("flip", "uint8", (67, 5, 9), 1),
    "rows-in-pairs": sample("flip", "uint8", (31, 4, 9), 1),
    "masked-rows": sample("pad", "float32", (5, 70), ((0, 0), (3, 1))),
    "seamed-rows": sample("roll", "float32", (2, 20_011), 77, 1),
    "neighbouring-taps": sample("unfold", "float16", (2, 2, 12, 64), (3, 3), padding=1),
    "wide-pixels": sample("flip", "uint8", (5, 70, 4), 1),
    "one-far-stride": sample("unfold", "float32", (2, 1, 900), (1,), stride=11),
    "woven-bytes": sample("permute", "uint8", (2, 16, 64, 3), (0, 3, 1, 2)),
    "woven-halves": sample("permute", "bfloat16", (2, 3, 16, 64), (0, 2, 3, 1)),
    "aligned-tiles": sample("permute", "float32", (1, 256, 320), (0, 2, 1)),
    "grouped-tiles": sample("permute", "float32", (3, 5, 7, 6, 5, 3), (0, 5, 3, 4, 2, 1)),
    "joined-tiles": sample("permute", "uint8", (4, 3, 77, 67), (3, 1, 0, 2)),
    "tiles-of-16-bytes": sample("permute", "complex128", (2, 40, 33), (0, 2, 1), conj=True),
    "tiles-of-pixels": sample("permute", "uint8", (2, 37, 41, 3), (0, 2, 1, 3)),
    "many-windows": sample("flip", "uint8", (2, 150, 5, 3), (1, 3)),
    "shuffle-borders": sample("unfold", "uint8", (1, 70, 90, 3), (3, 3), padding=1, **LAST),
    "shuffle-along-seams": sample("unfold", "float32", (1, 5, 269, 1), (3, 3), padding=1, **LAST),
    "fold-phases": sample("fold", "bfloat16", (2, 4, 130), (261,), (4,), stride=2, padding=1),
    "fold-frames": sample("fold", "float16", (2, 83, 21), (823,), (83,), stride=37),
    "fold-frames-last": sample("fold", "float16", (9, 21, 83), (823,), (83,), stride=37, **LAST),
    "fold-deep-pixels": sample("fold", "float32", (2, 9 * 11, 42), (10, 11), (2, 7), padding=(0, 3), **LAST),
    "fold-few-channels": sample("fold", "float32", (2, 17 * 21, 27), (17, 21), (3, 3), padding=1, **LAST),
    "fold-strided-pixels": sample("fold", "float32", (2, 9 * 21, 49), (18, 42), (7, 7), stride=2, padding=3, **LAST),
    "fold-padded-phases": sample(
        "fold", "float16", (2, 6 * 24, 56), (10, 54), (4, 14), stride=2, padding=(2, 3), **LAST
    ),
    "fold-wide-items": sample("fold", "complex128", (2, 36, 5), (40,), (5,), **LAST),
    "fold-short-rows": sample("fold", "float32", (9, 18, 49), (7, 7), (3, 3), padding=1),
    "fold-long-sum": sample("fold", "float16", (2, 90, 61), (70,), (90,), padding=40, border="edge"),
    "fold-mean": sample("fold", "float32", (2, 4, 36), (35,), (2,), padding=1, border="reflect", reduce="mean"),
    "warp-grey": warp("uint8", (2, 1, 41, 75), SHEAR, (24, 64)),
    "warp-two-bytes": warp("bfloat16", (2, 1, 41, 75), NUDGE, (42, 76)),
    "warp-halves": warp("float16", (2, 41, 75, 2), SHEAR, (24, 64), **LAST),
    "warp-rgba-cubic": warp("uint8", (1, 41, 75, 4), SHEAR, (24, 64), interpolation="cubic", **LAST),
    "warp-mirrored": warp("uint8", (1, 21, 35, 3), SHEAR, (24, 64), interpolation="cubic", border="reflect", **LAST),
    "warp-shrunk": warp("uint8", (1, 61, 75, 3), SHRINK, (20, 24), border="symmetric", **LAST),
    "warp-float-pixels": warp("float32", (1, 9, 700, 3), NUDGE, (8, 601), **LAST),
    "warp-pixels-cubic": warp("float16", (1, 21, 35, 3), SHEAR, (24, 30), interpolation="cubic", border="edge", **LAST),
    "warp-deeper": warp("uint8", (1, 9, 11, 150), NUDGE, (10, 12), **LAST),
    "warp-planes-of-doubles": warp("float64", (1, 5, 21, 35), SHEAR, (20, 70)),
    "warp-nearest-pixels": warp("uint8", (2, 21, 35, 3), SHEAR, (24, 64), interpolation="nearest", fill=7, **LAST),
    "warp-one-pixel": warp("uint8", (2, 1, 1, 3), SHEAR, (3, 5), interpolation="nearest", border="edge", **LAST),
    "warp-odd-pixels": warp("uint16", (1, 21, 35, 3), SHEAR, (24, 64), border="wrap", **LAST),
    "warp-five-channels": warp("uint8", (1, 21, 35, 5), SHEAR, (24, 64), **LAST),
    "warp-deep": warp("float32", (1, 9, 11, 37), NUDGE, (10, 12), **LAST),
    "warp-whole-lines": warp("float32", (1, 9, 11, 80), NUDGE, (10, 12), **LAST),
    "warp-competing-planes": warp("float32", (1, 2, 7, 512), SHEAR, (6, 40)),
    "warp-doubles": warp("float64", (1, 1, 21, 35), SHEAR, (20, 30)),
}
# Each has a kernel of its own if it counts as large.
AS_IF_LARGE = {
    "unrolled-long-rows": sample("permute", "float16", (2, 5, 6, 104), (0, 2, 1, 3)),
    "competing-rows": sample("permute", "float32", (1, 70, 128), (0, 2, 1)),
    "nearly-competing-bytes": sample("permute", "uint8", (1, 67, 2051), (0, 2, 1)),
    "stepped-competing-rows": sample("unfold", "float16", (1, 1, 20_000), (70,), stride=256, dilation=2),
    "planes-share-masks": sample("unfold", "float32", (2, 5, 9, 37), (3, 3), stride=2, padding=1),
    "patch-rows-share-masks": sample("unfold", "float32", (2, 5, 6, 23, 3), (2, 2, 2), padding=1, **LAST),
    "unmasked-tiles": sample("unfold", "float32", (2, 1, 9000), (100,), stride=40, padding=50),
    "padded-competing-frames": sample("unfold", "float16", (1, 1, 80_000), (512,), stride=256, padding=256),
    "sparse-rows-as-tiles": sample("unfold", "float32", (1, 2, 19, 150), (11, 11), stride=4, padding=2),
    "dilated-pixels-as-rows": sample("unfold", "float32", (1, 9, 40, 4), (3, 3), padding=2, dilation=2, **LAST),
    "planes-share-seams": sample("pad", "uint8", (3, 3, 45), ((0, 0), (0, 0), (3, 2)), border="wrap"),
    "unmasked-interior": sample("unfold", "uint8", (1, 1, 4, 331), (3, 5), stride=2, padding=3),
    "unmasked-between-fills": sample("pad", "float16", (5, 300), ((0, 0), (3, 40)), fill=7),
    "planes-share-taps": sample("fold", "float32", (2, 27, 49), (14, 14), (3, 3), stride=2, padding=1),
    "odd-planes-share-taps": sample("fold", "float16", (3, 32, 3 * 27), (7, 55), (4, 4), stride=2, padding=1),
    "fold-in-passes": sample("fold", "float16", (2, 50, 9 * 37), (9, 37), (5, 5), padding=2),
    "frames-in-passes": sample("fold", "float32", (2, 83, 141), (5263,), (83,), stride=37),
    "strided-fold-in-passes": sample("fold", "float32", (1, 49, 12 * 21), (23, 41), (7, 7), stride=2, padding=3),
}
STAGED_IN_ROWS = {
    "both-sides-grouped": sample("permute", "float16", (21, 9, 7, 11, 13), (4, 3, 2, 1, 0)),
    "joined-short-rows": sample("permute", "uint8", (2, 11, 3001), (0, 2, 1)),
    "larger-than-its-target": sample("permute", "float32", (1, 128, 60), (0, 2, 1)),
    "competing-rows": sample("permute", "float32", (2, 512, 100), (0, 2, 1)),
    "padded-frames": sample("unfold", "float32", (1, 2, 30_000), (100,), stride=40, padding=50),
}
# Large enough to store past the usual caches, to call `memcpy`, or for a GPU's largest boxes.
LARGE = {
    "streamed-tiles": sample("permute", "float32", (1, 2560, 2576), (0, 2, 1)),
    "streamed-rows": sample("roll", "int64", (9, 1_000_003), 77, 1),
    "staged-in-strips": sample("permute", "float32", (700, 96, 201), (0, 2, 1)),
    "rounded-box": sample("permute", "float32", (328, 77, 17, 5), (2, 0, 3, 1)),
    "whole-ragged-rows": sample("permute", "float16", (9, 196, 768), (0, 2, 1)),
    "copied-rows": sample("flip", "float16", (130, 4099), 0),
    "copied-with-seams": sample("roll", "int64", (3, 100_003), 77, 1),
}
