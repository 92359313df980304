"""Text classifiers: tokenising, and batches that waste little on padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from auditkit.plugin import Batch, ModelIdentity, Network, Outputs

_TEXTS_IN_A_BATCH = 64
_MOST_PADDING_IN_A_CALL = 80
_MOST_TOKENS_IN_A_CALL = 4096


class TextEncoder:
    def __init__(self, tokenizer: Any, module: Any) -> None:
        if tokenizer.pad_token is None:  # a decoder, which reads its answer at the last real token
            tokenizer.pad_token = tokenizer.eos_token
        if module.config.pad_token_id is None:
            module.config.pad_token_id = tokenizer.pad_token_id
        tokenizer.padding_side = "right"  # or a text's positions would depend on its batch
        self.tokenizer = tokenizer
        self.most_tokens: int = min(tokenizer.model_max_length, _positions(module))

    def __call__(self, texts: Batch) -> dict[str, Tensor]:
        return dict(self._tokenise(texts, padding=True, return_tensors="pt"))

    def lengths(self, texts: Batch) -> list[int]:
        return [len(tokens) for tokens in self._tokenise(texts)["input_ids"]]

    def _tokenise(self, texts: Batch, **options: object) -> Any:
        return self.tokenizer(list(texts), truncation=True, max_length=self.most_tokens, **options)


class TextNetwork(Network):
    encoder: TextEncoder

    def __init__(
        self, module: Any, encoder: TextEncoder, identity: ModelIdentity, device: str
    ) -> None:
        steps = f"the model's own tokenizer; texts are cut after {encoder.most_tokens:,} tokens"
        identity = identity.model_copy(update={"facts": identity.facts | {"Preprocessing": steps}})
        super().__init__(module, encoder, identity, output_kind="logits", device=device)

    def prepare(self, sample: Batch) -> None:
        super().prepare(sample)
        self.batch_size = _TEXTS_IN_A_BATCH  # the sample says nothing of the other texts' lengths

    def outputs(self, batch: Batch, layers: Sequence[str] = ()) -> Outputs:
        if layers:  # activations keep the padding that `encode` gives the same batch
            return super().outputs(batch, layers)
        runs = _runs_of_like_length(self.encoder.lengths(batch))
        parts = [Network.outputs(self, [batch[row] for row in run]) for run in runs]
        order = np.argsort(np.concatenate(runs))

        def joined(key: str) -> Any:
            pieces = [getattr(part, key) for part in parts]
            return None if pieces[0] is None else np.concatenate(pieces)[order]

        return Outputs(joined("probabilities"), joined("logits"), joined("embeddings"))


def _positions(module: Any) -> int:
    """How many tokens the model has positions for. RoBERTa's start after its padding index."""
    positions = getattr(module.config, "max_position_embeddings", None) or -1
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    reserved = getattr(table, "padding_idx", None)
    if positions < 0:
        return _MOST_TOKENS_IN_A_CALL
    return int(positions if reserved is None else positions - reserved - 1)


def _runs_of_like_length(lengths: Sequence[int]) -> list[list[int]]:
    """Shortest first; a run ends where padding it further would cost more than another call."""
    runs: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        run = runs[-1] if runs else []
        padding = sum(lengths[row] - lengths[other] for other in run)
        fits = (len(run) + 1) * lengths[row] <= _MOST_TOKENS_IN_A_CALL
        if run and fits and padding <= _MOST_PADDING_IN_A_CALL:
            run.append(row)
        else:
            runs.append([row])
    return runs
