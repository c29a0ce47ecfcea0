"""Each example runs as a script, and computes what another library does."""

import runpy
import sys

import numpy as np
import pytest
import torch
import zarr
from scipy import ndimage
from torch.nn import functional

from examples import augmentation, convolution, crops, letterbox, sliding_window, stft
from tests.compare import assert_close, assert_same


def run_script(name):
    runpy.run_path(f"{convolution.__file__.removesuffix('convolution.py')}{name}.py", run_name="__main__")


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("convolution", "2-D (2, 20, 30, 8)"),
        ("stft", "(126, 257)"),
        ("sliding_window", "(40, 50, 60, 2)"),
        ("letterbox", "1 kernel"),
        ("augmentation", "[4, 3, 96, 96]"),
        ("crops", "(100, 64, 48, 3)"),
    ],
)
def test_runs(capsys, name, printed):
    run_script(name)
    assert printed in capsys.readouterr().out


def test_convolutions(rng):
    def random(*shape):
        return torch.from_numpy(rng.random(shape))

    x, weights = random(2, 4, 100), random(8, 4, 3)
    expected = functional.conv1d(functional.pad(x, (8, 0)), weights, dilation=4)
    torch.testing.assert_close(convolution.causal_conv1d(x, weights, 4), expected)
    x, weights = random(2, 20, 30, 6), random(3, 3, 3, 8)
    expected = functional.conv2d(x.permute(0, 3, 1, 2), weights.permute(3, 2, 0, 1), padding=1, groups=2)
    torch.testing.assert_close(convolution.grouped_conv2d(x, weights, 2), expected.permute(0, 2, 3, 1))
    x, weights = random(2, 2, 8, 10, 12), random(4, 2, 3, 3, 3)
    torch.testing.assert_close(convolution.conv3d(x, weights), functional.conv3d(x, weights, padding=1))


def test_stft(rng):
    signal, window = rng.normal(size=16_000), np.hanning(513)[:-1]
    spectra = stft.stft(signal, window, 128)
    expected = torch.stft(torch.from_numpy(signal), 512, 128, window=torch.from_numpy(window), return_complex=True)
    assert_close(spectra, expected.numpy().T, atol=1e-10)
    assert_close(stft.inverse_stft(spectra, window, 128, len(signal)), signal, atol=1e-10)


def test_overlapping_windows_are_averaged(rng):
    def model(windows):
        return windows - windows.mean(axis=(1, 2, 3), keepdims=True)

    volume = rng.random((9, 10, 11, 2), np.float32)
    padded = np.pad(volume, [(0, 1), (0, 0), (0, 2), (0, 0)], "reflect")
    sums, counts = np.zeros_like(padded), np.zeros_like(padded)
    for corner in np.ndindex(3, 3, 4):
        place = tuple(slice(3 * k, 3 * k + 4) for k in corner)
        sums[place] += model(padded[place][None])[0]
        counts[place] += 1
    actual = sliding_window.predict_in_windows(model, volume, (4, 4, 4), 3)
    assert_close(actual, (sums / counts)[:9, :, :11], atol=1e-6)


def test_letterbox(rng):
    frames, matrix = rng.integers(0, 256, (2, 36, 64, 3), np.uint8), letterbox.letterbox_matrix((36, 64), (32, 32))
    halved = functional.avg_pool2d(torch.from_numpy(frames).permute(0, 3, 1, 2).float(), 2)
    expected = functional.pad(halved, (0, 0, 7, 7), value=114) / 255
    assert_close(letterbox.letterbox(frames, matrix, (32, 32)), expected.numpy(), atol=1e-6)
    assert letterbox.to_frame(np.array([-0.5, 6.5]), matrix).tolist() == [-0.5, -0.5]


def test_masks_follow_their_images():
    masks = torch.from_numpy(np.kron([[[0, 1], [2, 3]]] * 4, np.ones((40, 40))).astype(np.uint8))
    dataset = augmentation.Augmented(masks[..., None].repeat(1, 1, 1, 3), masks, (96, 96))
    pixels, labels = next(iter(torch.utils.data.DataLoader(dataset, batch_size=4, num_workers=1)))
    assert labels.unique().tolist() == [0, 1, 2, 3, augmentation.IGNORED]
    assert not labels[0].equal(labels[1])
    agree = (pixels[:, 0] * 255).round() == labels
    assert agree[labels != augmentation.IGNORED].float().mean() > 0.97  # all but the blended seams


def test_crops(rng):
    image = rng.integers(0, 256, (50, 60, 3), np.uint8)
    same, halved = crops.crop_and_resize(image, np.array([[5, 7, 17, 15], [20, 10, 44, 26]]), (8, 12))
    assert_same(same, image[7:15, 5:17])
    assert_close(halved, image[10:26, 20:44].reshape(8, 2, 12, 2, 3).mean(axis=(1, 3)), atol=0.5, dtype=image.dtype)


def test_rotating_a_zarr_volume(rng, tmp_path, monkeypatch, capsys):
    volume = rng.random((6, 40, 50), np.float32)
    zarr.create_array(tmp_path / "in.zarr", data=volume, chunks=(3, 20, 25))
    monkeypatch.setattr(sys, "argv", ["rotate_zarr.py", str(tmp_path / "in.zarr"), str(tmp_path / "out.zarr"), "30"])
    run_script("rotate_zarr")
    expected = ndimage.rotate(volume, 30, axes=(1, 2), reshape=False, order=1, mode="grid-constant")
    assert_close(zarr.open_array(tmp_path / "out.zarr")[...], expected, atol=1e-5)
    assert "100%" in capsys.readouterr().out
