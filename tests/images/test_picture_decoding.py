"""Every kind of picture file reads as a viewer shows it, or is named."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from auditkit.errors import InputError
from auditkit_images import decoding, files
from pictures import noise, pixels, save

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.fixture
def shown(tmp_path, read):
    def show(image, name, **options):
        return pixels(read(save(image, tmp_path / "set" / name, **options).parent).images)[0]

    return show


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif", "a.webp", "a.ppm", "a.jp2", "A.PNG"])
def test_lossless_formats_keep_every_value(shown, name):
    assert np.array_equal(shown(noise(), name, lossless=True), noise())


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "u1", 255),
        ("a.png", "<u2", 65535),
        ("a.tif", "<u2", 65535),
        ("a.tif", ">u2", 65535),
        ("a.pgm", "<u2", 65535),
        ("a.tif", "f4", 1),
    ],
)
def test_greys_of_any_depth_span_black_to_white(shown, name, dtype, white):
    image = Image.fromarray((RAMP * (white / 255)).astype(dtype))
    assert np.array_equal(shown(image, name), np.dstack([RAMP] * 3))


def test_values_without_a_scale_are_refused(shown):
    with pytest.raises(InputError, match=r"'a\.tif' in set: its values have no known black"):
        shown(Image.fromarray(RAMP.astype("f4") - 100), "a.tif")


def test_a_palette_gives_its_colours_and_its_transparency(shown):
    image = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    image.putpalette([200, 0, 0, 0, 0, 90, 5, 5, 5])
    assert shown(image, "a.png", transparency=2).tolist() == [[[200, 0, 0], [0, 0, 90], [255] * 3]]


@pytest.mark.parametrize("channels", [2, 4])
def test_transparent_parts_lie_on_white(shown, channels):
    values = np.zeros((1, 3, channels), np.uint8)
    values[0, :, -1] = [255, 128, 0]
    assert shown(Image.fromarray(values), "a.png")[0, :, 0].tolist() == [0, 127, 255]


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cyan_ink_is_cyan(shown, name):
    colour = shown(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), name)[0, 0]
    np.testing.assert_allclose(colour, [0, 255, 255], atol=2)


def test_an_rgb_profile_leaves_the_values_that_models_are_trained_on(shown):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert np.array_equal(shown(noise(), "a.png", icc_profile=profile), noise())


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(
    ("orientation", "upright"),
    [
        (2, np.fliplr),
        (3, lambda stored: np.rot90(stored, 2)),
        (5, lambda stored: stored.swapaxes(0, 1)),
        (6, lambda stored: np.rot90(stored, -1)),
        (8, np.rot90),
    ],
)
def test_rotated_photos_stand_upright(shown, name, orientation, upright):
    exif = Image.Exif()
    exif[274] = orientation
    assert np.array_equal(
        shown(noise(), name, exif=exif, lossless=True), upright(np.asarray(noise()))
    )


def test_metadata_is_left_behind(tmp_path, read):
    exif = Image.Exif()
    exif[315], exif[274] = "Patient Seven", 6
    folder = save(noise(), tmp_path / "set/a.jpg", exif=exif, comment="Patient Seven").parent
    (image,) = read(folder).images.take(np.array([0]))
    assert (image.info, dict(image.getexif()), image.size) == ({}, {}, (10, 12))


def test_several_pages_are_refused(shown):
    with pytest.raises(InputError, match="several frames or pages"):
        shown(noise(), "a.tif", save_all=True, append_images=[noise(seed=1)])


def jpeg():
    content = io.BytesIO()
    noise(200, 200).save(content, "JPEG")
    return content.getvalue()


def png_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kept", [0, 10**6])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.jpg", jpeg()[:9000], "it is damaged"),
        ("none.png", b"", "it is empty"),
        ("page.jpg", b"<html>Not found</html>", "it is not a JPEG"),
        ("phone.heic", b"\0\0\0\x18ftypheic", "it is not a JPEG"),
        ("drawing.eps", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "it is not a JPEG"),
        ("large.png", png_header(9_000), "the limit is 80,000,000"),
        ("larger.png", png_header(10_000), "the limit is 80,000,000"),
        ("vast.png", png_header(60_000), "the limit of 80,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named_on_loading(
    tmp_path, read, monkeypatch, kept, name, content, cause
):
    monkeypatch.setattr(files, "_PIXELS_KEPT", kept)
    save(noise(), tmp_path / "set/cat/good.png")
    (tmp_path / "set/cat" / name).write_bytes(content)
    with pytest.raises(InputError, match=f"cannot read 'cat/{name}' in set: .*{cause}"):
        read(tmp_path / "set")


def test_a_cut_file_is_refused_even_after_a_library_told_pillow_to_accept_it(monkeypatch):
    content = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(content, "JPEG")
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(decoding.Unreadable, match="damaged"):
        decoding.decode(content.getvalue()[:-500])
