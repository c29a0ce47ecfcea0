"""Draws the guide's pictures, each from the calls that it shows: python -m docs.pictures.draw [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

import warpfold as wf
from examples.demo import INK, PAPER, draw_picture

CELL, GAP, LINE = 44, 36, 26  # pixels
BORDERS = "constant", "edge", "reflect", "symmetric", "wrap"
FONT = ImageFont.load_default(18)


def cells(values, inner=None):
    """A 2-D array as numbered squares, coloured by value. `inner` is a box of cells to outline."""
    rows, columns = values.shape
    panel = Image.new("RGB", (columns * CELL, rows * CELL), PAPER)
    pen = ImageDraw.Draw(panel)
    for (y, x), value in np.ndenumerate(values):
        hue = colormaps["turbo"](0.1 + 0.8 * (value - 1) / (values.max() - 1))[:3]
        colour = tuple(round(125 + 130 * part) for part in hue) if value else (222, 222, 222)
        pen.rectangle((x * CELL + 1, y * CELL + 1, (x + 1) * CELL - 2, (y + 1) * CELL - 2), colour)
        pen.text(((x + 0.5) * CELL, (y + 0.5) * CELL), f"{value:g}", INK, FONT, anchor="mm")
    if inner:
        pen.rectangle([k * CELL - (side > 1) for side, k in enumerate(inner)], outline=INK, width=3)
    return panel


def row(panels):
    """Panels side by side, each under its caption."""
    widths = [
        max(panel.width, *[int(FONT.getlength(line)) for line in text.split("\n")]) for text, panel in panels.items()
    ]
    top = GAP // 2 + LINE * max(text.count("\n") + 1 for text in panels) + 4
    size = sum(widths) + GAP * len(panels), top + max(panel.height for panel in panels.values()) + GAP // 2
    sheet, left = Image.new("RGB", size, PAPER), GAP // 2
    for (text, panel), width in zip(panels.items(), widths):
        ImageDraw.Draw(sheet).text((left, GAP // 2), text, INK, FONT)
        sheet.paste(panel, (left, top))
        left += width + GAP
    return sheet


def column(*rows):
    sheet, top = Image.new("RGB", (max(each.width for each in rows), sum(each.height for each in rows)), PAPER), 0
    for each in rows:
        sheet.paste(each, (0, top))
        top += each.height
    return sheet


def calls(source, *expressions, draw=cells):
    """`x`, then the value of each expression under its own text, so that no caption can be wrong."""
    names = {**vars(wf), "x": source}
    return row({text: draw(eval(text, names)) for text in ("x", *expressions)})


def pictures():
    x = np.arange(1, 13).reshape(3, 4)
    photo = np.asarray(draw_picture().resize((256, 192), Image.Resampling.LANCZOS))

    def warped(image, size=None, border="constant", interpolation="linear", **motion):
        matrix = wf.affine_matrix(image.shape[:2], size, **motion)
        options = {"border": border, "interpolation": interpolation, "channels_last": True}
        return Image.fromarray(wf.warp_affine(image, matrix, size, **options))

    cols = wf.unfold(x, (2, 2))
    motions = {"angle": 20, "scale": (0.5, 1), "shear": 20, "translate": (60, 30)}
    dots = np.uint8(40 + 175 * (np.random.default_rng(3).random((6, 6, 1)) < 0.4)).repeat(3, axis=2)
    return {
        "permute": calls(x, "permute(x, (1, 0))"),
        "roll": calls(x, "roll(x, 1, axis=1)", "roll(x, (1, -1), axis=(0, 1))", "roll(x, 1)"),
        "flip": calls(x, "flip(x, 0)", "flip(x, 1)", "flip(x)"),
        "pad": calls(x, "pad(x, 1)", "pad(x, ((0, 1), (2, 0)),\n    border='edge')"),
        "rearrange": calls(x, "rearrange(x, 'h (w a) -> a (h w)', a=2)"),
        "unfold": column(
            calls(x, "unfold(x, (2, 2))", "unfold(x, (2, 2),\n    channels_last=True)"),
            calls(
                x,
                "unfold(x, (2, 2),\n    stride=(1, 2))",
                "unfold(x, (2, 2),\n    dilation=2)",
                "unfold(x, (2, 2),\n    stride=2, padding=1)",
            ),
        ),
        "fold": row(
            {
                "cols = unfold(x, (2, 2))": cells(cols),
                "patches on each cell": cells(wf.fold(np.ones_like(cols), (3, 4), (2, 2))[0]),
                "fold(cols, (3, 4), (2, 2))": cells(wf.fold(cols, (3, 4), (2, 2))[0]),
                "with reduce='mean'": cells(wf.fold(cols / 1, (3, 4), (2, 2), reduce="mean")[0]),
            }
        ),
        "warp": row({f"{name}={value}": warped(photo, **{name: value}) for name, value in motions.items()}),
        "borders": column(
            *[row({border: cells(wf.pad(x[0], 6, border=border)[None], inner=(6, 0, 10, 1))}) for border in BORDERS]
        ),
        "warp-borders": row({border: warped(photo, (192, 192), border, scale=0.35, angle=15) for border in BORDERS}),
        "interpolation": row(
            {
                name: warped(dots, (256, 256), "edge", name, scale=40, angle=10)
                for name in ("nearest", "linear", "cubic")
            }
        ),
    }


def main(folder=Path(__file__).parent):
    for name, picture in pictures().items():
        picture.save(Path(folder, f"{name}.png"), optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
