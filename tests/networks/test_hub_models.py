"""timm and transformers classifiers, against each library's own pipeline."""

import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from auditkit.errors import InputError
from pictures import noise, subject_of

timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

PICTURES = [noise(90, 61), noise(47, 120, seed=1), noise(64, 64, seed=2)]
TEST = (PICTURES, [0, 1, 1])
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
TEXTS = ["good film " * 40, "bad", "", "a good film", "bad film " * 9, "good"]
TEXT_DATA = {"test": (TEXTS, [0, 1] * 3), "data": {"text": "review"}}
SMALL = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        yield


def timm_folder(folder, name="test_resnet", **own):
    module = timm.create_model(name, num_classes=2).eval()
    module.pretrained_cfg |= own
    timm.models.save_for_hf(module, folder, safe_serialization=True)
    return module


def vit_folder(folder, **settings):
    config = transformers.ViTConfig(image_size=32, patch_size=8, **SMALL, **settings)
    module = transformers.ViTForImageClassification(config).eval()
    module.save_pretrained(folder)
    transformers.ViTImageProcessor(size=32).save_pretrained(folder)
    return module


def text_folder(folder, family="Bert", **settings):
    config = getattr(transformers, f"{family}Config")(
        vocab_size=8, max_position_embeddings=32, initializer_range=0.5, **SMALL, **settings
    )
    module = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(WORDS)})
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return module, transformers.AutoTokenizer.from_pretrained(folder)


def assert_same_logits(network, batch, expected, atol=1e-5):
    outputs, head = network.outputs(batch), network.head
    np.testing.assert_allclose(outputs.logits, expected, atol=atol)
    np.testing.assert_allclose(outputs.embeddings @ head.weight.T + head.bias, expected, atol=atol)


@pytest.mark.parametrize(
    ("name", "own"),
    [("test_resnet", {}), ("test_vit", {}), ("test_resnet", {"crop_mode": "squash"})],
)
def test_a_timm_folder_equals_timm(tmp_path, name, own):
    module = timm_folder(tmp_path, name, **own)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    inputs = torch.stack([transform(picture) for picture in PICTURES])
    subject = subject_of(test=TEST, spec={"hub": str(tmp_path)})
    assert torch.equal(subject.model.encode(PICTURES), inputs)
    assert_same_logits(subject.model, PICTURES, module(inputs))
    assert subject.identity.weights == ["model.safetensors"]


def test_given_keys_replace_the_models_own(tmp_path):
    timm_folder(tmp_path)
    own, resized, recentred = (
        subject_of(test=TEST, spec={"path": str(tmp_path), "preprocess": steps})
        for steps in (None, {"resize": [40, 50]}, {"mean": [0.1]})
    )
    steps = own.model.preprocess
    assert resized.model.preprocess == steps.model_copy(update={"resize": (40, 50), "crop": None})
    assert recentred.model.preprocess == steps.model_copy(update={"mean": [0.1]})
    assert len({subject.identity.digest for subject in (own, resized, recentred)}) == 3


def test_preprocessing_that_cannot_be_restated_is_never_approximated(tmp_path):
    timm_folder(tmp_path, crop_mode="border")
    with pytest.raises(InputError, match="is more than a resize"):
        subject_of(test=TEST, spec={"hub": str(tmp_path)})


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ViT", {"size": 32}),
        ("ConvNext", {"size": {"shortest_edge": 32}}),
        ("CLIP", {"size": {"shortest_edge": 35}, "crop_size": 32}),
        ("DeiT", {"size": 39, "crop_size": 32}),
    ],
)
def test_a_transformers_folder_equals_its_processor(tmp_path, family, options):
    module = vit_folder(tmp_path, id2label={0: "ill", 1: "well"})
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**options)
    processor.save_pretrained(tmp_path)
    inputs = processor(PICTURES, return_tensors="pt")
    subject = subject_of(test=(PICTURES, ["well", "ill", "ill"]), spec={"hub": str(tmp_path)})
    torch.testing.assert_close(subject.model.encode(PICTURES), inputs["pixel_values"])
    assert_same_logits(subject.model, PICTURES, module(**inputs).logits)
    assert subject.test.labels.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("family", "padding", "most_tokens"), [("Bert", 0, 32), ("Roberta", 0, 31), ("GPT2", None, 32)]
)
def test_a_text_gets_the_answer_that_it_gets_alone(tmp_path, family, padding, most_tokens):
    module, tokenizer = text_folder(tmp_path, family, pad_token_id=padding)
    subject = subject_of(spec={"hub": str(tmp_path)}, **TEXT_DATA)
    alone = [
        module(**tokenizer(text, truncation=True, max_length=most_tokens, return_tensors="pt"))
        for text in TEXTS
    ]
    expected = torch.cat([output.logits for output in alone])
    network = subject.model
    np.testing.assert_allclose(network.outputs(TEXTS).logits, expected, atol=1e-5)
    np.testing.assert_allclose(network.forward(network.encode(TEXTS)), expected, atol=1e-5)
    assert f"cut after {most_tokens} tokens" in subject.identity.facts["Preprocessing"]


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def pickled_weights(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def own_code(folder):
    (folder / "custom.py").write_text("open(__file__ + '.ran', 'w')")
    edit_config(folder, auto_map={"AutoModelForImageClassification": "custom.Model"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (pickled_weights, r"no model\.safetensors"),
        (own_code, "its own code, which is never run"),
        (lambda folder: edit_config(folder, architectures=["ViTModel"]), "is a ViTModel, not"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "which would be random"),
        (lambda f: edit_config(f, problem_type="multi_label_classification"), "several labels"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), r"give \[model.preprocess"),
        (lambda folder: (folder / "config.json").write_text("{"), "is not JSON"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "cannot load"),
    ],
)
def test_folders_that_cannot_be_trusted_or_used(tmp_path, spoil, message):
    vit_folder(tmp_path)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        subject_of(test=TEST, spec={"hub": str(tmp_path)})
    assert not list(tmp_path.glob("*.ran"))


def test_a_text_model_needs_its_column_and_its_tokenizer(tmp_path):
    text_folder(tmp_path)
    with pytest.raises(InputError, match=r"name their column in \[data\] text"):
        subject_of(test=TEST, spec={"hub": str(tmp_path)})
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        subject_of(spec={"hub": str(tmp_path)}, **TEXT_DATA)


def test_a_missing_extra_names_its_command(tmp_path, monkeypatch):
    timm_folder(tmp_path)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"needs timm.*pip install '\.\[hub\]'"):
        subject_of(test=TEST, spec={"hub": str(tmp_path)})


@pytest.fixture
def zebras(data_folder):
    paths = sorted((data_folder / "concepts" / "zebra").iterdir())[:2]
    return [Image.open(path).convert("RGB") for path in paths]


def test_pretrained_resnet_from_timm(zebras):
    name = "timm/resnet18.a1_in1k"
    subject = subject_of(
        test=(zebras, ["zebra"] * 2), spec={"hub": name, "classes": {"zebra": 340}}
    )
    module = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = module(torch.stack([transform(picture) for picture in zebras]))
    assert_same_logits(subject.model, zebras, expected, atol=1e-4)
    assert expected.argmax(1).tolist() == subject.test.labels.tolist() == [340, 340]
    assert subject.model.layers["layer4"] == (512, 7, 7)
    assert len(subject.identity.facts["Hub revision"]) == 40


@pytest.mark.parametrize(
    ("name", "shape"),
    [("microsoft/resnet-50", (2048, 7, 7)), ("google/vit-base-patch16-224", (197, 768))],
)
def test_pretrained_image_models_from_transformers(zebras, name, shape):
    subject = subject_of(test=(zebras, ["zebra"] * 2), spec={"hub": name})
    network = subject.model
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    expected = network.module(**processor(zebras, return_tensors="pt")).logits
    assert_same_logits(network, zebras, expected, atol=1e-4)
    assert expected.argmax(1).tolist() == subject.test.labels.tolist() == [340, 340]
    assert shape in network.layers.values()


def test_pretrained_distilbert():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["A joy from start to end.", "Dull.", "so-so " * 20]
    test = (texts, ["positive", "negative", "negative"])
    subject = subject_of(test=test, spec={"hub": name}, data={"text": "review"})
    answers = transformers.pipeline("text-classification", name, device="cpu")(texts)
    probabilities = subject.model.probabilities(texts)
    np.testing.assert_allclose(probabilities.max(1), [a["score"] for a in answers], atol=1e-5)
    assert [subject.task.classes[at] for at in probabilities.argmax(1)] == [
        answer["label"] for answer in answers
    ]
    assert subject.model.head.layer == "classifier"
    assert "distilbert.transformer.layer.5" in subject.model.layers
