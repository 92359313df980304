"""The state of a training run, saved after each epoch."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from auditkit.plugin import InputError
from auditkit_protopnet.network import ProtoPNet
from auditkit_protopnet.storage import read_note, write_tensors

_KEY = "auditkit.protopnet.run"


@dataclass(frozen=True)
class Bookmark:
    path: Path
    run: str
    """A digest of the pictures, the starting weights and the recipe."""

    def save(
        self, model: ProtoPNet, optimiser: torch.optim.Optimizer, epochs: int, with_backbone: bool
    ) -> None:
        tensors = {"epochs": torch.tensor(epochs)}
        for name, tensor in model.state_dict().items():
            if with_backbone or not name.startswith("features."):
                tensors[f"model/{name}"] = tensor
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items()}
        write_tensors(self.path, tensors, _KEY, self.run)

    def restore(self, model: ProtoPNet, optimiser: torch.optim.Optimizer) -> int:
        """Return the number of epochs that are already done."""
        if not self.path.exists():
            return 0
        if read_note(self.path, _KEY) != self.run:
            raise InputError(
                f"{self.path} is from a run with other pictures, backbone or settings; "
                "repeat that command to resume it, or delete the file to start again"
            )
        tensors, weights = load_file(self.path), model.state_dict()
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            match key.split("/"):
                case ["model", name]:
                    weights[name] = tensor
                case ["optimiser", index, name]:
                    moments.setdefault(int(index), {})[name] = tensor.clone()
        model.load_state_dict(weights)
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        return int(tensors["epochs"])
