"""Picture files, read as a viewer shows them."""

import io

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from auditkit.plugin import InputError, first_line

MOST_PIXELS = 80_000_000
MOST_FILE_BYTES = 1 << 30

# Not everything that Pillow opens: it hands PostScript, for one, to an outside program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000")
_KINDS = "JPEG, PNG, TIFF, WebP, BMP, GIF, PNM, JPEG 2000 or DICOM"


class Unreadable(Exception):
    """Says why, in words that follow a picture's name."""


def decode(content: bytes) -> Image.Image:
    return _read(content, quickly=False)[0]


def check(content: bytes) -> int:
    """Raise whatever `decode` would, for less work; return the number of pixels."""
    return _read(content, quickly=True)[1]


def check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise Unreadable(f"it has {height:,} × {width:,} pixels, and the limit is {MOST_PIXELS:,}")


def as_shown(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB without metadata, transparent parts on white. May change `image`."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _eight_bit_grey(image)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _through_its_profile(image)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    # A plain copy: a file's own image class may need its `info`, as WebP's does.
    shown = image.convert("RGB")
    shown.info.clear()
    return shown


def _read(content: bytes, quickly: bool) -> tuple[Image.Image, int]:
    try:
        if content[128:132] == b"DICM":
            from auditkit_images.dicom import decode_dicom

            scan = decode_dicom(content)
            return scan, scan.width * scan.height
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        check_size(*image.size)
        # A camera's MPO file is a JPEG with previews or depth maps behind it.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise Unreadable("it holds several frames or pages, and a case is one picture")
        pixels = image.width * image.height
        if quickly:
            image.draft(None, (1, 1))
        # Importing WeasyPrint turns this on, and half a picture would then pass for a whole one.
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        image.load()
        return as_shown(image), pixels
    except (Unreadable, InputError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise Unreadable(f"it is not a {_KINDS} file" if content else "it is empty") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(f"it has more than the limit of {MOST_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file
        raise Unreadable(f"it is damaged ({first_line(error)})") from error


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        white = 1
    elif image.mode.startswith("I;16") or image.format == "PPM":
        white = 65535
    else:
        raise Unreadable("its values have no known black and white; save it with 8 or 16 bits")
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _through_its_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    profile = io.BytesIO(image.info["icc_profile"])
    shown = ImageCms.profileToProfile(
        image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB"
    )
    assert shown is not None
    return shown
