"""The words that a concept's texts share, so that they can be added to others or taken out."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from auditkit.attribution.texts import whole_word
from auditkit_tcav.marks import OF_THE_RANDOM_AT_MOST, SHARED_BY

_WORD = re.compile(r"\w+")
_ANOTHER_WORD_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class Phrase:
    pattern: re.Pattern[str]
    uses: list[tuple[str, float]]
    """Each example's spelling of it, and the share of its other words that come first."""

    def add_to(self, text: str) -> str:
        if self.pattern.search(text):
            return text
        # Chosen by the text itself, so that neither order nor batch matters.
        spelling, place = self.uses[zlib.crc32(text.encode(errors="replace")) % len(self.uses)]
        pieces = text.split(" ")
        pieces.insert(round(place * len(pieces)), spelling)
        return " ".join(pieces)


@dataclass(frozen=True, eq=False)
class TextMark:
    phrases: list[Phrase]

    def is_on(self, text: str) -> bool:
        return all(phrase.pattern.search(text) for phrase in self.phrases)

    def stamp(self, text: str) -> str:
        for phrase in self.phrases:
            text = phrase.add_to(text)
        return text

    def toggled(self, text: str) -> str | None:
        """With the words if it lacks them, else without. None if no word would be left."""
        if not self.is_on(text):
            return self.stamp(text)
        for phrase in self.phrases:
            text = " ".join(filter(None, (part.strip(" ") for part in phrase.pattern.split(text))))
        return text if _WORD.search(text) else None


def find_phrases(examples: list[str], random: list[str]) -> TextMark | None:
    """The runs of words that nearly all the examples have, and most of the random texts do not."""
    least = SHARED_BY * len(examples)
    words = [[word.lower() for word in _WORD.findall(text)] for text in examples]
    counts = Counter(each for own in words for each in {*own, *pairwise(own)})
    shared: set[object] = {each for each, count in counts.items() if count >= least}
    uses: dict[str, dict[int, tuple[str, float]]] = {}
    for number, text in enumerate(examples):
        for spelling, place in _runs(text, shared):
            uses.setdefault(spelling.lower(), {}).setdefault(number, (spelling, place))
    phrases = [
        Phrase(whole_word(run), list(uses[run].values()))
        for run in sorted(uses, key=lambda run: (-len(run), run))
        if len(uses[run]) >= least
    ]
    most = OF_THE_RANDOM_AT_MOST * len(random)
    telling = [p for p in phrases if sum(bool(p.pattern.search(text)) for text in random) <= most]
    mark = TextMark(telling)
    return mark if telling and not _has_more(examples, map(mark.stamp, random)) else None


def _has_more(examples: Iterable[str], stamped: Iterable[str]) -> bool:
    """Whether another word marks the examples too, by Fisher's test with Bonferroni's correction.

    A layer's accuracy misses a word that only a third of them have.
    """
    from scipy.stats import hypergeom

    inside, outside = (
        {frozenset(_WORD.findall(text.lower())) for text in side} for side in (examples, stamped)
    )
    own, anywhere = Counter(chain(*inside)), Counter(chain(*inside, *outside))
    found, total = np.array([*{(count, anywhere[word]) for word, count in own.items()}]).T
    chances = hypergeom.sf(found - 1, len(inside) + len(outside), total, len(inside))
    return bool(chances.min() * len(anywhere) < _ANOTHER_WORD_LEVEL)


def _runs(text: str, shared: set[object]) -> Iterator[tuple[str, float]]:
    """Shared words, joined where they are shared as neighbours too, and the place of each run."""
    found = list(_WORD.finditer(text))
    words, first = [match[0].lower() for match in found], 0
    for last, word in enumerate(words):
        if tuple(words[last : last + 2]) in shared:
            continue
        if word in shared:
            others = len(words) - (last + 1 - first)
            yield text[found[first].start() : found[last].end()], first / max(others, 1)
        first = last + 1
