"""Other libraries' warps behind one signature: a channels-first image and a destination-to-source matrix."""

import numpy as np
import pytest

from tests import reference


def opencv(image, matrix, size, interpolation, border):
    cv2 = pytest.importorskip("cv2")
    mode = {"reflect": "REFLECT_101", "symmetric": "REFLECT", "edge": "REPLICATE"}.get(border, border.upper())
    flags = getattr(cv2, f"INTER_{interpolation.upper()}") | cv2.WARP_INVERSE_MAP
    return np.stack([cv2.warpAffine(p, matrix, size[::-1], None, flags, getattr(cv2, f"BORDER_{mode}")) for p in image])


def scipy(image, matrix, size, interpolation, border):
    ndimage = pytest.importorskip("scipy.ndimage")
    mode = {"edge": "nearest", "reflect": "mirror", "symmetric": "reflect"}.get(border, f"grid-{border}")
    order = reference.INTERPOLATIONS.index(interpolation)
    linear, offset = matrix[::-1, -2::-1], matrix[::-1, -1]  # SciPy counts in array order.
    return np.stack([ndimage.affine_transform(p, linear, offset, size, order=order, mode=mode) for p in image])


def grid_sample(image, matrix, size, interpolation, border):
    torch = pytest.importorskip("torch")
    points = np.stack([*np.indices(size)[::-1], np.ones(size)], axis=-1) @ matrix.T
    sides = np.array(image.shape[:0:-1])
    # PyTorch reflects about whatever it calls the corners: pixel centres, or pixel edges.
    centres = border != "symmetric"
    grid = 2 * points / (sides - 1) - 1 if centres else (2 * points + 1) / sides - 1
    return torch.nn.functional.grid_sample(
        torch.from_numpy(image[None].astype(np.float64)),
        torch.from_numpy(grid[None]),
        mode=interpolation if interpolation == "nearest" else f"bi{interpolation}",
        padding_mode={"constant": "zeros", "edge": "border"}.get(border, "reflection"),
        align_corners=centres,
    )[0].numpy()


# No coordinate comes within 1/500 of a pixel of a tie, where "nearest" may differ. None is far outside the image
# either, where OpenCV's cubic strays from its own border rule.
GEOMETRY = {
    2: ((2, 23, 41), np.array([[0.92, 0.24, -4.31], [-0.2, 0.88, 3.09]]), (27, 45)),
    3: (
        (2, 7, 9, 19),
        np.array([[0.92, 0.24, -0.12, -2.31], [-0.2, 0.88, 0.16, 1.09], [0.08, -0.28, 1.12, -0.47]]),
        (8, 11, 21),
    ),
}
UNWRAPPED = reference.BORDERS[:-1]
each_peer = pytest.mark.parametrize(
    ("peer", "rank", "interpolation", "border"),
    [
        (peer, rank, interpolation, border)
        for peer, ranks, interpolations, borders in [
            (opencv, [2], reference.INTERPOLATIONS, reference.BORDERS),
            (scipy, [2, 3], ["nearest", "linear"], reference.BORDERS),
            (grid_sample, [2], reference.INTERPOLATIONS, UNWRAPPED),
            (grid_sample, [3], ["nearest", "linear"], UNWRAPPED),
        ]
        for rank in ranks
        for interpolation in interpolations
        for border in borders
    ],
)


def difference(warp, rng, peer, rank, interpolation, border):
    """The largest difference between `warp` and `peer` on float32 noise from 0 to 1."""
    shape, matrix, size = GEOMETRY[rank]
    image = rng.random(shape, dtype=np.float32)
    ours = warp(image, matrix, size, inverse=True, interpolation=interpolation, border=border, channels_last=False)
    theirs = peer(image, matrix, size, interpolation, border)
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max()
