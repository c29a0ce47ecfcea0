"""Many boxes of one image, resized to one size, in one call that never copies the image."""

import numpy as np

import warpfold as wf


def crop_and_resize(image, boxes, size):
    """`image` is (H, W, C), and each box (left, top, right, bottom) in pixel edges. Returns (boxes, *size, C)."""
    corners, steps = boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]) / size[::-1]
    matrices = np.zeros((len(boxes), 2, 3))
    matrices[:, [0, 1], [0, 1]] = steps
    matrices[:, :, 2] = corners + steps / 2 - 0.5  # the centre of a crop's first pixel
    return wf.warp_affine(image, matrices, size, inverse=True, border="edge", channels_last=True)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    photo, corners = rng.integers(0, 256, (720, 1280, 3), np.uint8), rng.uniform(0, 500, (100, 2))
    print(crop_and_resize(photo, np.hstack([corners, corners + rng.uniform(40, 200, (100, 2))]), (64, 48)).shape)
