"""Typing errors and style in texts."""

import re

import numpy as np

from auditkit_robustness.change import Change, Seeds

_WORDS_FOR_A_TYPO = 20


def text_changes() -> list[Change]:
    typos = f"Two letters swapped in one word in {_WORDS_FOR_A_TYPO}, and in at least one"
    return [
        Change("typos", "Typing errors", typos, _mistyped),
        Change("case", "Lower case", "All capitals made small", _lowered),
        Change("punctuation", "No punctuation", "Stops and commas after words removed", _bare),
    ]


def _mistyped(texts: list[str], seeds: Seeds) -> list[str]:
    changed = []
    for text, rng in zip(texts, map(np.random.default_rng, seeds), strict=True):
        words, letters = list(re.finditer(r"[^\W\d_]{4,}", text)), list(text)
        for word in rng.permutation(len(words))[: max(len(text.split()) // _WORDS_FOR_A_TYPO, 1)]:
            at = rng.integers(words[word].start() + 1, words[word].end() - 1)
            letters[at], letters[at + 1] = letters[at + 1], letters[at]
        changed.append("".join(letters))
    return changed


def _lowered(texts: list[str], _: Seeds) -> list[str]:
    return [text.lower() for text in texts]


def _bare(texts: list[str], _: Seeds) -> list[str]:
    return [re.sub(r"(?<=\w)[.,;:!?]+(?=\s|$)", "", text) for text in texts]
