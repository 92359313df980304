"""DICOM scans. Only the elements that describe the pixels are ever looked at."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from auditkit.plugin import require_extra
from auditkit_images.decoding import Unreadable, check_size

require_extra("pydicom", "dicom")

import pydicom  # noqa: E402
from pydicom.pixels import processing  # noqa: E402


def decode_dicom(content: bytes) -> Image.Image:
    try:
        return Image.fromarray(_shown(pydicom.dcmread(io.BytesIO(content)))).convert("RGB")
    except (Unreadable, MemoryError):
        raise
    except Exception as error:
        # pydicom's messages can quote the file's elements.
        raise Unreadable(f"it is a damaged DICOM file ({type(error).__name__})") from None


def _shown(scan: pydicom.Dataset) -> NDArray[np.uint8]:
    if not any(key in scan for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise Unreadable("it is a DICOM file without a picture")
    if int(scan.get("NumberOfFrames") or 1) > 1:
        raise Unreadable("it holds several frames, and a case is one picture")
    check_size(scan.Columns, scan.Rows)
    try:
        values = scan.pixel_array  # colour comes back as RGB
    except (RuntimeError, NotImplementedError):
        raise Unreadable(
            f"no installed decoder reads its {scan.file_meta.TransferSyntaxUID.name} data; "
            "pip install python-gdcm adds more"
        ) from None
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = processing.apply_color_lut(values, scan)[..., :3]
        brightness = colours / np.iinfo(colours.dtype).max
    elif scan.SamplesPerPixel == 3:
        brightness = values / (2**scan.BitsStored - 1)
    else:
        brightness = _grey(values, scan)
    shown: NDArray[np.uint8] = np.rint(brightness.clip(0, 1) * 255).astype(np.uint8)
    return shown


def _grey(stored: NDArray[Any], scan: pydicom.Dataset) -> Any:
    """Rescale, window and invert, to values from 0 to 1."""
    _lift_frame_settings(scan)
    black: float
    values = processing.apply_modality_lut(stored, scan)
    if scan.get("VOILUTSequence"):
        table = scan.VOILUTSequence[0]
        entries, first, bits = table.LUTDescriptor
        # pydicom indexes the table in the type of its entries, which 8 bits would overflow.
        table.LUTDescriptor = [entries, first, 16]
        indices = np.rint(values).astype(np.int64).clip(first, first + (entries or 2**16) - 1)
        values, black, white = processing.apply_voi(indices, scan), 0, 2**bits - 1
    elif scan.get("WindowCenter") is not None and scan.get("WindowWidth"):
        with np.errstate(over="ignore"):
            values = processing.apply_windowing(values, scan)
            black, white = processing.apply_windowing(np.array([-np.inf, np.inf]), scan)
    elif stored.dtype == np.uint8 and np.array_equal(values, stored):
        black, white = 0, 2**scan.BitsStored - 1
    else:
        black, white = float(values.min()), float(values.max())
    brightness = (values.astype(np.float64) - black) / (white - black or 1)
    # In a MONOCHROME1 file the shape INVERSE restates the same inversion.
    inverted = scan.PhotometricInterpretation == "MONOCHROME1"
    inverted = inverted or scan.get("PresentationLUTShape") == "INVERSE"
    return 1 - brightness if inverted else brightness


def _lift_frame_settings(scan: pydicom.Dataset) -> None:
    """Enhanced files keep the rescale and window in groups, where pydicom does not look."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in scan.get(groups) or []:
            for key in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for settings in group.get(key) or []:
                    scan.update(settings)
