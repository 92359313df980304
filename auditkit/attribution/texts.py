"""A text as words, each of which can be left out."""

import re
from itertools import compress

import numpy as np

from auditkit.attribution.scores import Scorer
from auditkit.attribution.tables import Masks
from auditkit.subject.arrays import Floats

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese: each character stands alone
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])"
_WORD = re.compile(rf"({_LETTER}+(?:['’]{_LETTER}+)*|[{_UNSPACED}])")
_CHARACTERS_IN_A_BLOCK = 1 << 15


def whole_word(word: str) -> re.Pattern[str]:
    """Finds the word or phrase in any letter case, but not inside a longer word."""
    spaced = re.search(f"[{_UNSPACED}]", word) is None
    before, after = (f"(?<!{_LETTER})", f"(?!{_LETTER})") if spaced else ("", "")
    return re.compile(before + r"\s+".join(map(re.escape, word.split())) + after, re.IGNORECASE)


def score_texts(scorer: Scorer, texts: list[str]) -> Floats:
    """Texts of like length go together, so that a network spends little on padding."""
    order = np.argsort([len(text) for text in texts], kind="stable")
    longest = max(len(texts[order[-1]]), 1)
    size = min(scorer.model.batch_size, max(_CHARACTERS_IN_A_BLOCK // longest, 8))
    blocks = (order[start : start + size] for start in range(0, len(order), size))
    scores = np.concatenate([scorer([texts[at] for at in block]) for block in blocks])
    return scores[np.argsort(order)]


class Words:
    """All uses of a word go together. A text with too many words is cut into passages instead."""

    def __init__(self, text: str, most: int) -> None:
        self._pieces = _WORD.split(text)
        words = [word.casefold() for word in self._pieces[1::2]]
        places = {word: place for place, word in enumerate(dict.fromkeys(words))}
        self.in_passages = len(places) > most
        self.names = list(places)
        parts = np.array([places[word] for word in words], dtype=np.intp)
        if self.in_passages:
            parts = np.arange(len(words)) * most // len(words)
            runs = np.split(np.arange(len(words)), np.flatnonzero(np.diff(parts)) + 1)
            self.names = [_passage(words, run[0], run[-1]) for run in runs]
        # What lies between words is never hidden: it follows an extra part that is always kept.
        self._owners = np.full(len(self._pieces), -1)
        self._owners[1::2] = parts

    def scores(self, scorer: Scorer, keep: Masks) -> Floats:
        kept = np.column_stack([keep, np.ones(len(keep), dtype=bool)])[:, self._owners]
        return score_texts(scorer, ["".join(compress(self._pieces, row)) for row in kept.tolist()])


def _passage(words: list[str], first: int, last: int) -> str:
    if first == last:
        return f"{words[first]} (word {first + 1})"
    shown = words[first : last + 1] if last - first < 4 else [words[first], "…", words[last]]
    return f"{' '.join(shown)} (words {first + 1} to {last + 1})"
