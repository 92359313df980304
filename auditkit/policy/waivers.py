"""Waivers: a named owner accepts a known fault, until a date."""

import json
from collections.abc import Sequence
from datetime import date

from auditkit.config import Waiver
from auditkit.errors import listing
from auditkit.evidence.judgement import WaiverOutcome
from auditkit.evidence.records import Finding


class Waivers:
    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self._today = today
        self._waived: list[tuple[Waiver, list[str]]] = [(waiver, []) for waiver in waivers]

    def excuse(self, kind: str, name: str, about: Sequence[str], fault: str) -> bool:
        """Whether a waiver in force covers this fault, which is then listed under that waiver."""
        for waiver, faults in self._waived:
            is_named = getattr(waiver, kind, None) == name
            # A waiver for one column must not hide a finding that also names another.
            is_within = not waiver.about or (bool(about) and set(about) <= set(waiver.about))
            if is_named and is_within and waiver.expires >= self._today:
                faults += [] if fault in faults else [fault]
                return True
        return False

    def shortfall(self, finding: Finding) -> str:
        """A sentence to follow a finding that a waiver names, but does not cover in full."""
        for waiver, _ in self._waived:
            if waiver.finding == finding.code and waiver.expires >= self._today:
                needed = json.dumps(finding.about, ensure_ascii=False)
                return f" Its waiver is too narrow: this finding has about = {needed}."
        return ""

    def outcomes(self) -> list[WaiverOutcome]:
        return [
            WaiverOutcome(
                covers=f"{waiver.finding or waiver.metric or f'reliance on {waiver.reliance}'}"
                + (f" about {listing(waiver.about)}" if waiver.about else ""),
                reason=waiver.reason,
                owner=waiver.owner,
                expires=waiver.expires,
                state="expired"
                if waiver.expires < self._today
                else "in_force"
                if faults
                else "unused",
                waived=faults,
            )
            for waiver, faults in self._waived
        ]
