"""Runs warpfold's five operations on a picture, saves a contact sheet, and compares their speed with a copy's."""

import argparse
import math
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import warpfold as wf

SIDE = 384  # of a panel on the sheet
PATCH, STRIDE = 96, 72  # the patches overlap, so that fold has something to average
BATCH_BYTES = 24e6  # speed is measured on a batch too large for most caches
PAPER, INK = (246, 246, 244), (30, 34, 40)


def draw_picture():
    """A landscape with no symmetry, so that every move shows."""
    height = np.linspace(0, 1, 768)[:, None, None]
    sky = (1 - height) * (40, 110, 220) + height * (255, 215, 170)
    picture = Image.fromarray(sky.repeat(1024, axis=1).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    pen.ellipse((730, 210, 910, 390), fill=(255, 220, 70))
    pen.polygon([(0, 620), (260, 290), (470, 530), (610, 410), (860, 620)], fill=(95, 90, 130))
    pen.rectangle((0, 610, 1024, 768), fill=(60, 145, 85))
    pen.rectangle((700, 570, 880, 700), fill=(250, 245, 235))
    pen.polygon([(675, 570), (790, 475), (905, 570)], fill=(205, 55, 50))
    pen.text((50, 40), "warpfold", fill="white", font=ImageFont.load_default(150))
    return picture


def open_picture(path):
    """Any file that Pillow reads, upright and in 8-bit RGB."""
    Image.MAX_IMAGE_PIXELS = None  # the user chose this file, however large
    with Image.open(path) as file:
        file.draft(None, (2 * SIDE, 2 * SIDE))  # a huge JPEG decodes far faster at a fraction of its size
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith(("I", "F")):  # Pillow would clip deep pixels to 255, not scale them
        values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0, neginf=0)
        picture = Image.fromarray(((values - values.min()) * (255 / (np.ptp(values) or 1))).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def fit(picture):
    """Scales a picture up or down until it just fits a panel."""
    scale = SIDE / max(picture.size)
    size = [max(round(side * scale), 1) for side in picture.size]
    return picture.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS)


def panels(image):
    """The five operations on one (height, width, 3) image, by caption."""
    size = height, width = image.shape[:2]
    window = {"kernel_size": (PATCH, PATCH), "stride": STRIDE, "padding": "cover", "channels_last": True}
    patches = wf.unfold(image, **window, fill=PAPER)

    dimmed = patches.astype(np.float32)
    dimmed[::3] *= 0.35
    folded = wf.fold(dimmed, size, **window, reduce="mean")

    turn = wf.affine_matrix(size, angle=25, scale=0.7)
    return {
        "the picture": image,
        "unfold: overlapping patches": lay_out(patches, columns=math.ceil(max(width - PATCH, 0) / STRIDE) + 1),
        "fold: back again, some patches dimmed": folded.round().astype(np.uint8),
        "permute: rows and columns swapped": wf.permute(image, (1, 0, 2)),
        "roll: a third down and across": wf.roll(image, (height // 3, width // 3), axis=(0, 1)),
        "warp_affine: turned, edges reflected": wf.warp_affine(image, turn, border="reflect", channels_last=True),
    }


def lay_out(patches, columns):
    """Unfolded patches as one image, with a gap between them."""
    grid = patches.reshape(-1, columns, PATCH, PATCH, 3)
    grid = wf.pad(grid, ((0, 0), (0, 0), (3, 3), (3, 3), (0, 0)), fill=PAPER)
    return wf.rearrange(grid, "row column y x c -> (row y) (column x) c")


def contact_sheet(images):
    margin, caption = 20, 32
    width, height = SIDE + margin, SIDE + caption + margin
    sheet = Image.new("RGB", (3 * width + margin, 2 * height + margin), PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(19)
    for number, (title, image) in enumerate(images.items()):
        left, top = margin + number % 3 * width, margin + number // 3 * height
        pen.text((left, top), title, fill=INK, font=font)
        sheet.paste(fit(Image.fromarray(image)), (left, top + caption))
    return sheet


def races(image):
    """For each operation on a batch of the image: its name, its input, warpfold's call, and NumPy's if it has one."""
    size = image.shape[:2]
    batch = np.repeat(image[None], math.ceil(BATCH_BYTES / image.nbytes), axis=0)
    few = batch[: math.ceil(len(batch) / 8)]  # unfold makes nine cells of each
    window = {"kernel_size": (3, 3), "padding": 1, "channels_last": True}
    cols = wf.unfold(few[: math.ceil(len(few) / 2)].astype(np.float32), **window)
    planar, shift = (0, 3, 1, 2), {"shift": (40, 50), "axis": (1, 2)}
    turn = wf.affine_matrix(size, angle=25)
    return [
        ("unfold", few, partial(wf.unfold, **window), numpy_unfold),
        ("fold", cols, partial(wf.fold, size=size, **window), None),
        ("permute", batch, partial(wf.permute, axes=planar), lambda x: x.transpose(planar).copy()),
        ("roll", batch, partial(wf.roll, **shift), partial(np.roll, **shift)),
        ("warp_affine", batch, partial(wf.warp_affine, matrix=turn, channels_last=True), None),
    ]


def numpy_unfold(x):
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return windows.transpose(0, 1, 2, 4, 5, 3).reshape(len(x), -1, 27)


def best_time(function, x):
    times = []
    while len(times) < 5 and sum(times) < 0.3:
        start = time.perf_counter()
        function(x)
        times.append(time.perf_counter() - start)
    return min(times)


def print_speeds(image):
    row = "{:<13}{:>12}{:>12}{:>12}  {}"
    print(f"\nGB/s read and written, on a batch. warpfold has {wf.get_num_threads()} thread(s); NumPy uses one.")
    print(row.format("", "warpfold", "NumPy copy", "NumPy", "").rstrip())
    for name, x, ours, numpys in races(image):
        nbytes = x.nbytes + ours(x).nbytes  # this first call also compiles the kernel
        speed = nbytes / 1e9 / best_time(ours, x)
        copy = nbytes / 1e9 / best_time(np.copy, np.ones(nbytes // 2, np.uint8))
        versus = "-", ""
        if numpys:
            theirs = nbytes / 1e9 / best_time(numpys, x)
            versus = f"{theirs:.1f}", f"warpfold is {speed / theirs:.1f}x as fast"
        print(row.format(name, f"{speed:.1f}", f"{copy:.1f}", *versus).rstrip(), flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="a picture of yours (default: one that the demo draws)")
    parser.add_argument("--output", type=Path, default=Path("contact-sheet.png"), help="default: %(default)s")
    args = parser.parse_args(argv)

    try:
        picture = open_picture(args.image) if args.image else draw_picture()
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises all three for damaged files
        sys.exit(f"Cannot read {args.image} as a picture: {getattr(error, 'strerror', None) or error}")
    image = np.asarray(fit(picture))
    sheet = contact_sheet(panels(image))
    try:
        sheet.save(args.output)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot write {args.output}: {getattr(error, 'strerror', None) or error}")
    print(f"Saved {args.output}")
    print_speeds(image)


if __name__ == "__main__":
    main()
