""".npz files, and arrays and torch data sets in memory."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from auditkit.errors import InputError
from auditkit_images import npz
from pictures import pixels, small_cnn, subject_of

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 9, 3), np.uint8)
GREY = COLOUR[:, :, :8, 0]
LABELS = np.array([0, 1, 1, 0, 1, 0])
TENSOR = torch.from_numpy(COLOUR).permute(0, 3, 1, 2) / 255


@pytest.fixture
def archive(tmp_path, read):
    def load(split="test", **arrays):
        np.savez(tmp_path / "set.npz", **arrays)
        return read(tmp_path / "set.npz", split)

    return load


@pytest.mark.parametrize("keys", ["{}_images {}_labels", "x_{} y_{}", "X_{} Y_{}", "{}X {}Y"])
def test_one_file_holds_both_splits(archive, keys):
    parts = {"train": slice(4), "test": slice(4, 6), "val": slice(1)}
    arrays = {
        key.format(split): values[rows]
        for split, rows in parts.items()
        for key, values in zip(keys.split(), (COLOUR, LABELS), strict=True)
    }
    for split in ("train", "test"):
        source = archive(split, **arrays)
        assert np.array_equal(pixels(source.images), COLOUR[parts[split]])
        assert np.array_equal(source.frame[source.target], LABELS[parts[split]])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (COLOUR.transpose(0, 3, 1, 2), COLOUR),
        (np.asfortranarray(COLOUR), COLOUR),
        (COLOUR / 255, COLOUR),
        ((COLOUR / 255).astype("f2"), COLOUR),
        (COLOUR.astype("f4"), COLOUR),
        (COLOUR.astype("i8"), COLOUR),
        (COLOUR.astype("u2") * 257, COLOUR),
        (GREY, GREY[..., None]),
        (GREY[:, None], GREY[..., None]),
        (GREY.reshape(6, 64), GREY[..., None]),
        (GREY > 99, (GREY[..., None] > 99) * 255),
    ],
)
def test_layouts_and_scales(archive, stored, expected):
    found = pixels(archive(images=stored, labels=LABELS).images)
    assert np.array_equal(found, np.broadcast_to(expected, (*expected.shape[:3], 3)))


@pytest.mark.parametrize("labels", [LABELS[:, None], LABELS * 1.0, np.eye(2)[LABELS]])
def test_forms_of_labels(archive, labels):
    assert list(map(str, archive(x=COLOUR, y=labels).frame["label"])) == list("011010")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": COLOUR / 127.5 - 1}, "run from -1 to 1, so black and white are unknown"),
        ({"x": COLOUR // 16 * 1.0}, "run from 0 to 15"),
        ({"x": COLOUR.astype("u2") * 16}, "run from 0 to 4080"),
        ({"x": (COLOUR > 99).astype("u1")}, "only 0 and 1"),
        ({"x": np.where(COLOUR > 9, 0.5, np.nan)}, "from nan to nan"),
        ({"x": np.zeros((6, 3072), "u1")}, "no clear layout"),
        ({"x": np.zeros((6, 3, 9, 3), "u1")}, "no clear layout"),
        ({"x": COLOUR[0]}, "no clear layout"),
        ({"x": COLOUR[None]}, "no clear layout"),
        ({"x": COLOUR, "y": LABELS[:5]}, r"6 cases, but labels of shape \[5\]"),
        ({"x": COLOUR, "y": np.ones((6, 14))}, "14 labels for each case"),
        ({"x": COLOUR, "images": COLOUR}, "not clear which one"),
        ({"train_x": COLOUR}, "no test pictures: its keys are 'train_x'"),
        ({"x": np.array([print])}, "allow_pickle"),
    ],
)
def test_doubtful_archives_are_refused(archive, arrays, message):
    with pytest.raises(InputError, match=message):
        archive(**arrays)


def test_an_archive_may_only_unpack_so_far(archive, monkeypatch):
    monkeypatch.setattr(npz, "MOST_ARRAY_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over the limit"):
        archive(x=COLOUR)


def test_usps_and_medmnist(data_folder, read):
    usps = read(data_folder / "usps.npz")
    exact = np.load(data_folder / "usps.npz")["test_x"].reshape(2007, 16, 16)
    assert np.abs(pixels(usps.images)[..., 0] / 255 - exact).max() <= 0.5 / 255 + 1e-6
    assert [("rounded" in a, "16 × 16" in a) for a in usps.assumptions] == [(1, 0), (0, 1)]
    retina = read(data_folder / "retinamnist.npz", "train")
    stored = np.load(data_folder / "retinamnist.npz")["train_images"]
    assert np.array_equal(pixels(retina.images), stored)
    assert not retina.assumptions


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 6

    def __getitem__(self, row):
        return self.item(row)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(TENSOR, LABELS, strict=True)


PAIRS = TensorDataset(TENSOR, torch.from_numpy(LABELS))


@pytest.mark.parametrize(
    "data",
    [
        (COLOUR, LABELS),
        (TENSOR, list(LABELS)),
        ([Image.fromarray(one) for one in COLOUR], LABELS),
        {"images": COLOUR, "labels": LABELS},
        PAIRS,
        Subset(PAIRS, range(6)),
        DataLoader(PAIRS, batch_size=4, drop_last=True),
        Items(lambda row: (Image.fromarray(COLOUR[row]), int(LABELS[row]))),
        Items(lambda row: {"pixel_values": TENSOR[row], "label": LABELS[row]}),
    ],
)
def test_every_form_in_memory_gives_the_same_cases(data):
    test = subject_of(small_cnn(), data).test
    assert np.array_equal(pixels(test.inputs), COLOUR)
    assert np.array_equal(test.labels, LABELS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DataLoader(PAIRS, shuffle=True), r"a DataLoader that shuffles.*RandomSampler"),
        (DataLoader(PAIRS, batch_sampler=[[1, 0]]), "a DataLoader that shuffles or samples"),
        (DataLoader(PAIRS, collate_fn=list), "its own collate_fn"),
        (DataLoader(Stream()), "IterableDataset"),
        (Items(lambda row: (torch.rand(3, 8, 8), row % 2)), "remove its random transforms"),
        (Items(lambda row: (TENSOR[row] - 0.5, row % 2)), r"normalising in \[model.preprocess\]"),
        (Items(lambda row: TENSOR[row]), r"item 0 .* must be a pair"),
        (Items(lambda row: PAIRS[row + 3]), "cannot read item 3"),
    ],
)
def test_data_without_fixed_cases_is_refused(data, message):
    state = torch.get_rng_state()
    with pytest.raises(InputError, match=message):
        subject_of(small_cnn(), data)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "wrap", [lambda *pair: pair, lambda *pair: Subset(TensorDataset(*pair), range(6))]
)
def test_rows_of_numbers_are_a_table_and_keep_their_values(wrap):
    rows = torch.randn(6, 64, generator=torch.Generator().manual_seed(0))
    subject = subject_of(torch.nn.Linear(64, 2), wrap(rows, torch.from_numpy(LABELS)))
    assert subject.kind == "table"
    assert np.array_equal(subject.test.inputs.frame, rows)
