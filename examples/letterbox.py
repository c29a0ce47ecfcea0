"""A detector's preprocessing in one kernel: resize, pad with grey, scale to [0, 1] and put channels first."""

import numpy as np

import warpfold as wf


def letterbox_matrix(size, out_size):
    """Fits `size` into the middle of `out_size`, keeping its aspect ratio."""
    return wf.affine_matrix(size, out_size, scale=min(out_size[0] / size[0], out_size[1] / size[1]))


@wf.fuse
def letterbox(frames, matrix, out_size):
    """uint8 (N, H, W, 3) to float32 (N, 3, *out_size)."""
    boxed = wf.warp_affine(frames.astype("float32"), matrix, out_size, fill=114, channels_last=True)
    return wf.permute(boxed / 255, (0, 3, 1, 2))


def to_frame(points, matrix):
    """Takes (x, y) points, such as the corners of detections, back to the frame."""
    return (points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T


if __name__ == "__main__":
    frames = np.random.default_rng(0).integers(0, 256, (2, 720, 1280, 3), np.uint8)
    matrix = letterbox_matrix(frames.shape[1:3], (640, 640))
    print(letterbox(frames, matrix, (640, 640)).shape, "centre at", to_frame(np.array([319.5, 319.5]), matrix))
    print(wf.explain(letterbox, frames, matrix, (640, 640)))
