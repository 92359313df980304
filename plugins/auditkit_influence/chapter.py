"""The evidence, as its parts are gathered."""

from dataclasses import dataclass, field

from auditkit.plugin import Finding, Floats, Result
from auditkit_influence.estimator import Scope


@dataclass
class Chapter(Scope):
    answer: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    arrays: dict[str, Floats] = field(default_factory=dict)
    annex_arrays: dict[str, Floats] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    def result(self) -> Result:
        return Result(**vars(self) | {"answer": " ".join(self.answer)})
