"""scikit-learn's multi-layer perceptron as a torch network, for methods that need gradients."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.neural_network import MLPRegressor
from torch import Tensor, nn

from auditkit.plugin import Batch, Floats, Indices, ModelIdentity, Network, Objective, Outputs

_ACTIVATIONS = {"identity": nn.Identity, "logistic": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}
_DEFAULT_BATCH = 200


class MlpNetwork(Network):
    """Its layers are ``hidden1``, ``activation1`` and so on, and then ``output``."""

    def __init__(
        self, estimator: Any, transform: Callable[[Batch], Any], identity: ModelIdentity
    ) -> None:
        self.estimator = estimator
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        *hidden, last = zip(estimator.coefs_, estimator.intercepts_, strict=True)
        for depth, weights in enumerate(hidden, start=1):
            layers[f"hidden{depth}"] = _linear(*weights)
            layers[f"activation{depth}"] = _ACTIVATIONS[estimator.activation]()
        layers["output"] = _linear(*last)
        super().__init__(
            nn.Sequential(layers),
            lambda batch: _dense(transform(batch)),
            identity,
            output_kind="logits",
        )
        if isinstance(estimator, MLPRegressor):
            self.task = "regression"

    def prepare(self, sample: Batch) -> None:
        super().prepare(sample)
        assert self.head is not None
        self.head = replace(self.head, objective=self._objective)

    def outputs_beside(self, encoded: Any, own: Outputs) -> Outputs:
        """Add logits and embeddings to scikit-learn's own predictions."""
        logits, embeddings = self.logits_and_embeddings(encoded)
        if self.task == "regression":
            return replace(own, embeddings=embeddings)
        return Outputs(own.probabilities, logits, embeddings)

    def logits_and_embeddings(self, encoded: Any) -> tuple[Floats, Floats]:
        assert isinstance(self.module, nn.Sequential)
        weight, bias = self.estimator.coefs_[0], self.estimator.intercepts_[0]
        # The first layer is applied here, so that a sparse encoding stays sparse.
        hidden = _dense(encoded @ weight.astype(np.float64)) + _dense(bias)
        embeddings = self.module[1:-1](hidden) if len(self.module) > 1 else _dense(encoded)
        return self._to_logits(self.module[-1](embeddings)).numpy(), embeddings.numpy()

    def _objective(self, labels: Indices) -> Objective:
        """The penalty ``alpha/2·‖W‖²`` is added to the summed loss of every batch."""
        mlp, cases = self.estimator, len(labels)
        batch = _DEFAULT_BATCH if mlp.batch_size == "auto" else mlp.batch_size
        batches = 1 if mlp.solver == "lbfgs" else max(cases / batch, 1)
        return Objective(np.ones(cases), l2=mlp.alpha * batches, converges=False)


def _linear(weight: Floats, bias: Floats) -> nn.Linear:
    layer = nn.Linear(
        weight.shape[0], weight.shape[1], device="meta"
    )  # a real one would draw random numbers
    layer.weight, layer.bias = (
        nn.Parameter(_dense(weight.T).contiguous()),
        nn.Parameter(_dense(bias)),
    )
    return layer


def _dense(values: Any) -> Tensor:
    return torch.from_numpy(
        np.array(values.toarray() if sparse.issparse(values) else values, np.float64)
    )
