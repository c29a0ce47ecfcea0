"""The demo, on its own picture and on awkward files."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from examples import demo


def test_saves_a_sheet_and_prints_five_speeds(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "BATCH_BYTES", 1)
    demo.main(["--output", str(tmp_path / "sheet.png")])
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.width > 3 * demo.SIDE
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()[-5:]]
    assert names == ["unfold", "fold", "permute", "roll", "warp_affine"]


def test_numpy_is_timed_on_the_same_work(monkeypatch):
    monkeypatch.setattr(demo, "BATCH_BYTES", 1)
    for _, x, ours, numpys in demo.races(np.asarray(demo.fit(demo.draw_picture()))):
        if numpys:
            np.testing.assert_array_equal(ours(x), numpys(x))


@pytest.mark.parametrize(
    ("mode", "size"),
    [("1", (1, 1)), ("P", (3000, 2)), ("LA", (2, 3000)), ("CMYK", (50, 70)), ("I;16", (9, 9)), ("F", (9, 9))],
)
def test_takes_any_mode_and_size(tmp_path, mode, size):
    Image.new(mode, size).save(tmp_path / "picture.tiff")
    image = np.asarray(demo.fit(demo.open_picture(tmp_path / "picture.tiff")))
    assert max(image.shape[:2]) == demo.SIDE
    assert [panel.shape[2] for panel in demo.panels(image).values()] == [3] * 6


def test_scales_deep_pixels(tmp_path):
    Image.fromarray(np.array([[0, 1000, 5000]], np.uint16)).save(tmp_path / "deep.png")
    assert np.asarray(demo.open_picture(tmp_path / "deep.png"))[0, :, 0].tolist() == [0, 51, 255]


def test_turns_a_photo_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "photo.jpg", exif=exif)
    assert demo.open_picture(tmp_path / "photo.jpg").size == (20, 40)


@pytest.mark.parametrize("name", ["missing.png", "text.png"])
def test_explains_an_unreadable_file(tmp_path, name):
    (tmp_path / "text.png").write_text("not a picture")
    with pytest.raises(SystemExit, match=f"Cannot read .*{name} as a picture"):
        demo.main([str(tmp_path / name)])
