"""Preprocessing, against torchvision."""

import numpy as np
import pytest
import torch
from PIL import Image

from auditkit.errors import InputError
from auditkit.plugin import ImageEncoder, Preprocess
from pictures import class_folders, noise, save, small_cnn, subject_of

STEPS = {"resize": 20, "crop": 16, "mean": [0.4, 0.5, 0.6], "std": [0.2]}
PICTURES = ([noise(40, 30), noise(25, 50)], [0, 1])


def test_the_numbers_are_torchvisions():
    transforms = pytest.importorskip("torchvision.transforms")
    rng = np.random.default_rng(0)
    for seed in range(120):
        resize, crop = (rng.integers(5, 40, rng.integers(1, 3)).tolist() for _ in range(2))
        channels = int(rng.choice([1, 3]))
        steps = Preprocess(
            resize=resize[0] if len(resize) == 1 else resize,
            crop=crop[0] if len(crop) == 1 else crop,
            interpolation=rng.choice(["nearest", "bilinear", "bicubic", "lanczos"]).item(),
            channels=channels,
            mean=rng.random(channels).tolist(),
            std=(0.1 + rng.random(channels)).tolist(),
        )
        original = transforms.Compose(
            [
                transforms.Grayscale() if channels == 1 else transforms.Lambda(lambda same: same),
                transforms.Resize(steps.resize, transforms.InterpolationMode(steps.interpolation)),
                transforms.CenterCrop(steps.crop),
                transforms.ToTensor(),
                transforms.Normalize(steps.mean, steps.std),
            ]
        )
        pictures = [noise(*rng.integers(5, 200, 2), seed=seed) for _ in range(3)]
        expected = torch.stack([original(picture) for picture in pictures])
        assert torch.equal(ImageEncoder(steps)(pictures), expected), steps


@pytest.mark.parametrize("steps", [STEPS, {"resize": [16, 16], "channels": 1}])
def test_a_view_goes_back_in_without_a_second_resize(steps):
    model = small_cnn(steps.get("channels", 3))
    network = subject_of(model, PICTURES, spec={"preprocess": steps}).model
    views = network.view(PICTURES[0])
    assert {(view.mode, view.size) for view in views} == {("RGB", (16, 16))}
    assert torch.equal(network.encode_view(views), network.encode(PICTURES[0]))
    assert network.preprocess == Preprocess(**steps)


def test_preprocessing_is_part_of_the_identity():
    changes = [{}, {"crop": 15}, {"std": [0.3]}, {"interpolation": "bicubic"}]
    subjects = [subject_of(small_cnn(), PICTURES, spec={"preprocess": STEPS | c}) for c in changes]
    assert len({subject.identity.digest for subject in subjects}) == 4
    assert subjects[0].identity.facts["Preprocessing"] == (
        "shorter side resized to 20 (bilinear); centre cropped to 16 × 16; "
        "RGB from 0 to 1, less 0.4, 0.5, 0.6, divided by 0.2"
    )
    assert not any("preprocessing" in remark for remark in subjects[0].assumptions)


def test_without_preprocessing_a_model_gets_plain_rgb_and_page_one_says_so():
    subject = subject_of(small_cnn(), ([noise(), noise()], [0, 1]))
    expected = torch.tensor(np.asarray(noise())).permute(2, 0, 1) / 255
    assert torch.equal(subject.model.encode([noise()])[0], expected)
    assert "assumed to take RGB values from 0 to 1" in subject.assumptions[0]


def test_mixed_sizes_get_one_line(tmp_path):
    save(noise(20, 30), class_folders(tmp_path) / "cat/00.png")
    with pytest.raises(InputError, match=r"differ in size \(10 × 12 and 30 × 20\).*resize ="):
        subject_of(small_cnn(), data={"test": str(tmp_path)})


def test_a_grey_model_is_pointed_to_channels():
    with pytest.raises(InputError, match=r"shape \[3, 10, 12\].*set channels or resize"):
        subject_of(small_cnn(channels=1), ([noise(), noise()], [0, 1]))


@pytest.mark.parametrize(
    "steps",
    [{}, {"mean": [0.4, 0.5, 0.6], "std": [0.2]}, {"channels": 1, "mean": [0.5], "std": [0.3]}],
)
def test_channels_last_changes_only_the_memory_format(steps):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 5, 7, 3), dtype=np.uint8)
    encoder, pictures = ImageEncoder(Preprocess(**steps)), list(map(Image.fromarray, pixels))
    plain, last = encoder(pictures), encoder(pictures, channels_last=True)
    assert torch.equal(plain, last)
    assert plain.is_contiguous()
    assert last.is_contiguous(memory_format=torch.channels_last)
