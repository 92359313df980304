"""Varied views of the training pictures, and the backbone's feature maps of them."""

import math
import tempfile
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from auditkit.plugin import Indices, batches
from auditkit_protopnet.recipe import Recipe
from auditkit_protopnet.stages import Mapper, Reader

_LEAST_AREA = 0.4
_MOST_STRETCH = 4 / 3
_MOST_VIEWS = 6
_ENOUGH_PICTURES = 6000


def varied(pictures: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    """Each picture zoomed in at random, and perhaps mirrored, as far as the recipe allows."""
    if not (recipe.zoom or recipe.mirror):
        return pictures
    count = len(pictures)
    sides = np.ones((count, 2))
    if recipe.zoom:
        stretch = _MOST_STRETCH ** (rng.uniform(-1, 1, (count, 1)) * [1, -1])
        sides = np.sqrt(rng.uniform(_LEAST_AREA, 1, (count, 1)) * stretch).clip(max=1)
    centres = (1 - sides) * rng.uniform(-1, 1, (count, 2))
    if recipe.mirror:
        sides[:, 0] *= rng.choice([-1, 1], count)
    windows = np.concatenate([sides[:, :, None] * np.eye(2), centres[:, :, None]], 2)
    grid = functional.affine_grid(pictures.new_tensor(windows), list(pictures.shape), False)
    views = functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
    return views.contiguous(memory_format=torch.channels_last)


def view_count(cases: int, recipe: Recipe) -> int:
    """How many views of a picture the warm-up gets. A large set has variety enough."""
    wanted = min(math.ceil(_ENOUGH_PICTURES / cases), _MOST_VIEWS)
    return wanted if recipe.zoom or recipe.mirror else 1


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    store: NDArray[np.float32]
    """``[views, cases, height, width, channels]``. The first view is the picture itself."""
    device: torch.device

    def __call__(self, rows: Indices, views: Indices | int = 0) -> Tensor:
        return torch.from_numpy(self.store[views, rows]).permute(0, 3, 1, 2).to(self.device)

    def any_view(self, rows: Indices, rng: np.random.Generator) -> Tensor:
        return self(rows, rng.integers(len(self.store), size=len(rows)))


@torch.no_grad()
def feature_maps(
    backbone: nn.Module, pictures: Reader, cases: int, recipe: Recipe, each: Mapper, views: int
) -> FeatureMaps:
    """They go to a file with no name, as they may not fit in memory."""
    first = backbone(pictures(np.arange(1))).permute(0, 2, 3, 1)
    with tempfile.TemporaryFile() as file:
        store = np.memmap(file, np.float32, "w+", shape=(views, cases, *first.shape[1:]))
    rng = np.random.default_rng(recipe.seed)

    def compute(rows: Indices) -> None:
        batch = pictures(rows)
        for view in range(views):
            maps = backbone(varied(batch, recipe, rng) if view else batch)
            store[view, rows] = maps.permute(0, 2, 3, 1).numpy(force=True)

    each(compute, batches(cases, recipe.batch_size), "Running the backbone")
    return FeatureMaps(store, first.device)
