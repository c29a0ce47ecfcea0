"""Inference on a volume in overlapping windows, whose predictions are averaged where they overlap."""

import numpy as np

import warpfold as wf


def predict_in_windows(model, volume, window, stride, batch=16):
    """`volume` is (D, H, W, C), and `model` takes (N, *window, C) to (N, *window, classes)."""
    # "cover" pads the far ends just enough for the last windows to reach them.
    options = {"stride": stride, "padding": "cover", "channels_last": True}
    windows = wf.unfold(volume, window, border="reflect", **options).reshape(-1, *window, volume.shape[-1])
    scores = np.concatenate([model(windows[k : k + batch]) for k in range(0, len(windows), batch)])
    # With fold's default border, predictions for the padding are dropped.
    return wf.fold(scores.reshape(len(windows), -1), volume.shape[:-1], window, reduce="mean", **options)


if __name__ == "__main__":
    scan = np.random.default_rng(0).random((40, 50, 60, 1), np.float32)
    scores = predict_in_windows(lambda x: np.concatenate([x, 1 - x], axis=-1), scan, (16, 16, 16), stride=12)
    print(scores.shape)
