"""State dicts in the reference implementation's layout, whose backbones follow torchvision's."""

import copy
from collections import OrderedDict
from itertools import pairwise

import pytest
import torch
from PIL import Image
from protopnet_kit import paper_logits, squares, write_folders
from torch import nn

import auditkit_protopnet as protopnet
from auditkit.errors import InputError
from auditkit.plugin import open_context
from auditkit_protopnet import training
from auditkit_protopnet.audited import open_protopnet
from auditkit_protopnet.decisions import patch_check

pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")

HEAD = torch.tensor([[1, 0.9, 1.1, -0.5, 0], [-0.4, 0, -0.5, 1.2, 1]])
SIZE = 64


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for split in ("train", "test"):
        write_folders(folder / split, *squares(6))
    return folder


def backbone(name):
    """A ResNet's layers are its own children. The others keep theirs under `features`."""
    models = torchvision.models
    if name == "vgg11_bn":
        return nn.Sequential(
            OrderedDict(features=models.vgg.make_layers(models.vgg.cfgs["A"], True))
        )
    if name == "densenet121":
        return nn.Sequential(OrderedDict(features=models.densenet121().features, last=nn.ReLU()))
    return nn.Sequential(OrderedDict(list(models.get_model(name).named_children())[:-2]))


def preprocessed():
    steps = torchvision.transforms
    normalise = steps.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    encode = steps.Compose([steps.Resize((SIZE, SIZE)), steps.ToTensor(), normalise])
    return torch.stack([encode(Image.fromarray(picture)) for picture in squares(6)[0]])


@torch.no_grad()
def pushed(name, widths):
    """A state dict whose prototypes are patches of the training pictures, and its layers."""
    with training.seeded(0):
        layers = [m for pair in pairwise(widths) for m in (nn.Conv2d(*pair, 1), nn.ReLU())]
        add_on_layers = nn.Sequential(*layers[:-1], nn.Sigmoid())
        network = nn.Sequential(OrderedDict(features=backbone(name), add_on_layers=add_on_layers))
    # Statistics of real pictures, so that the patches neither vanish nor explode.
    torch.optim.swa_utils.update_bn([preprocessed()], network)
    patches = network.eval()(preprocessed())
    vectors = patches[:5, :, :1, 1:].clone()
    own = {
        "prototype_vectors": vectors,
        "ones": torch.ones_like(vectors),
        "last_layer.weight": HEAD,
    }
    return network.state_dict() | own, network


def convert(data, folder, state, name):
    torch.save(state, folder / "r.pth")
    paths = (folder / "r.pth", data / "train", data / "test")
    return protopnet.import_reference(*paths, name, folder / "out", size=SIZE)


@pytest.mark.parametrize(
    ("name", "widths", "key"),
    [
        ("resnet18", (512, 256, 256, 128, 128), "features.layer2.0.downsample.0.weight"),
        ("resnet50", (2048, 16, 16), "features.layer4.2.conv3.weight"),
        ("vgg11_bn", (512, 16, 16), "features.features.26.running_var"),
        ("densenet121", (1024, 16, 16), "features.features.denseblock4.denselayer16.conv2.weight"),
    ],
)
def test_an_import_gives_the_papers_logits_and_finds_its_patches(data, tmp_path, name, widths, key):
    state, network = pushed(name, widths)
    assert key in state
    audit_file = convert(data, tmp_path, {f"module.{k}": v for k, v in state.items()}, name)
    audited = open_protopnet(open_context(audit_file, "protopnet"))
    assert patch_check(audited).passed
    pictures, vectors = preprocessed().double(), state["prototype_vectors"].flatten(1).double()
    expected = paper_logits(copy.deepcopy(network).double()(pictures), vectors, HEAD)
    torch.testing.assert_close(audited.model.double()(pictures), expected, rtol=0, atol=1e-6)
    assert audited.owners.tolist() == [0, 0, 0, 1, 1]


def test_a_state_dict_of_another_shape_is_refused(data, tmp_path):
    state, _ = pushed("resnet18", (512, 16, 16))
    for bad, name, message in [
        (state, "resnet34", "does not fit this backbone: it lacks"),
        (state | {"prototype_vectors": torch.rand(5, 16, 2, 2)}, "small", r"shape \[5, 16, 2, 2\]"),
        (state | {"last_layer.weight": torch.rand(3, 5)}, "resnet18", "has 3 outputs"),
        (nn.Linear(2, 2), "small", "not a plain state dict"),
    ]:
        with pytest.raises(InputError, match=message):
            convert(data, tmp_path, bad, name)
