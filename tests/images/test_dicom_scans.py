"""DICOM files, against the standard's formulas worked by hand."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import auditkit
from auditkit.errors import InputError
from pictures import pixels, small_cnn

pydicom = pytest.importorskip("pydicom")

BUNDLED = Path(pydicom.__file__).parent / "data" / "test_files"
STORED = np.array([[0, 900, 1000, 1050, 1100, 4000]], np.uint16)
CT_WINDOW = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 50, "WindowWidth": 101}
WINDOWED = [0, 0, 1, 129, 255, 255]  # ((x − 1000 − 49.5) / 100 + 0.5) × 255


def dataset(**elements):
    result = pydicom.Dataset()
    result.update(elements)
    return result


def write(path, stored=STORED, photometric="MONOCHROME2", **elements):
    scan = dataset(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, **elements)
    scan.set_pixel_data(stored, photometric, 12 if stored.itemsize == 2 else 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path.parent


def lookup_table():
    table = dataset(LUTDescriptor=[2048, 0, 8])
    table.add_new("LUTData", "US", [n // 8 for n in range(2048)])
    return [table]


ENHANCED = dataset(
    PixelValueTransformationSequence=[dataset(RescaleSlope=1, RescaleIntercept=-1000)],
    FrameVOILUTSequence=[dataset(WindowCenter=50, WindowWidth=101)],
)
INVERTED = [255 - value for value in WINDOWED]


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        (CT_WINDOW, WINDOWED),
        (CT_WINDOW | {"WindowCenter": [50, 9], "WindowWidth": [101, 9]}, WINDOWED),
        (CT_WINDOW | {"photometric": "MONOCHROME1"}, INVERTED),
        (CT_WINDOW | {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, INVERTED),
        (CT_WINDOW | {"VOILUTFunction": "SIGMOID"}, [0, 1, 31, 128, 224, 255]),
        ({"SharedFunctionalGroupsSequence": [ENHANCED]}, WINDOWED),
        ({"WindowCenter": 0.5, "WindowWidth": 16001}, [128, 142, 143, 144, 145, 191]),
        ({"VOILUTSequence": lookup_table()}, [0, 112, 125, 131, 137, 255]),
        ({}, [0, 57, 64, 67, 70, 255]),
        ({"stored": np.array([[9, 40]], np.uint8)}, [9, 40]),
    ],
)
def test_rescale_window_and_inversion(tmp_path, read, elements, expected):
    folder = write(tmp_path / "set" / "IM0001", **elements)
    assert pixels(read(folder).images)[0, 0, :, 0].tolist() == expected


@pytest.fixture
def bundled(tmp_path, read):
    def show(name):
        (tmp_path / name).mkdir()
        shutil.copy(BUNDLED / f"{name}.dcm", tmp_path / name)
        return pixels(read(tmp_path / name).images)[0]

    return show


def test_encodings_of_one_scan_look_alike(bundled):
    plain = bundled("MR_small")
    assert plain.std() > 20
    for name in ("MR_small_bigendian", "MR_small_RLE", "MR_small_jp2klossless"):
        assert np.array_equal(bundled(name), plain)


@pytest.mark.parametrize("name", ["SC_rgb_rle", "SC_rgb_rle_16bit", "SC_ybr_full_422_uncompressed"])
def test_the_top_bar_of_the_colour_chart_is_red(bundled, name):
    np.testing.assert_allclose(bundled(name)[5, 50], [255, 0, 0], atol=4)


def test_a_palette_scan_has_colours(bundled):
    assert np.ptp(bundled("examples_palette").astype(int), axis=2).max() > 100


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("rtplan", "without a picture"),
        ("SC_rgb_rle_2frame", "several frames"),
        ("MR_truncated", "damaged"),
    ],
)
def test_other_dicom_files_are_named(bundled, name, cause):
    with pytest.raises(InputError, match=f"{name}.dcm.*{cause}"):
        bundled(name)


def test_a_missing_extra_names_its_command(tmp_path, read, monkeypatch):
    folder = write(tmp_path / "set" / "a.dcm")
    monkeypatch.delitem(sys.modules, "auditkit_images.dicom", raising=False)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"pip install '\.\[dicom\]'"):
        read(folder)


def test_no_patient_tag_reaches_any_output(tmp_path):
    rng = np.random.default_rng(0)
    tags = {"PatientName": "Withheld^Name", "PatientID": "Withheld-77"}
    for n in range(40):
        stored = rng.integers(0, 4096, (8, 8), np.uint16)
        write(tmp_path / "set" / "ab"[n % 2] / f"{n}.dcm", stored, **tags)
    folder = str(tmp_path / "set")
    config = {"system": {"name": "Test"}, "data": {"train": folder, "test": folder}}
    config["run"] = {"only": ["prototypes"]}
    gathered = auditkit.evaluate(config, model=small_cnn()).gathered
    assert any(name.endswith(".png") for name in gathered.files)
    assert "Withheld" not in repr(gathered)
