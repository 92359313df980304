"""What the engine recalls from the cache, and keeps in it."""

import json

from auditkit.engine import passes
from auditkit.engine.cache import Cache
from auditkit.engine.chosen_cases import CHOSEN, choose_cases
from auditkit.engine.fingerprints import Fingerprints
from auditkit.engine.outcome import Outcome, restamped
from auditkit.engine.plan import Step
from auditkit.engine.workbench import Workbench
from auditkit.subject.data import Dataset


class Memory:
    def __init__(self, bench: Workbench, enabled: bool) -> None:
        self._bench = bench
        self._cache = Cache()
        is_usable = enabled and self._cache.limit and bench.subject.identity.digest
        self._fingerprints = Fingerprints(bench) if is_usable else None
        self._keys: dict[str, str | None] = {}
        self.recalled_passes: list[str] = []

    def recall(self, step: Step) -> Outcome | None:
        name = step.method.name
        key = self._keys[name] = self._fingerprints.method(step) if self._fingerprints else None
        if not key or (content := self._cache.get(key)) is None:
            return None
        return restamped(self._bench, step, Outcome.model_validate_json(content))

    def keep(self, step: Step, outcome: Outcome) -> None:
        key = self._keys[step.method.name]
        # Taken again, in case a file that the method reads was edited while it ran.
        if (
            key
            and outcome.reusable
            and self._fingerprints
            and self._fingerprints.method(step) == key
        ):
            self._cache.put(key, outcome.model_dump_json().encode())

    def share_chosen_cases(self) -> None:
        """Choosing takes a search for copies, which no cached audit or timed method pays for."""
        bench = self._bench
        if bench.setup.config.run.cases is not None:
            return
        key = self._fingerprints and self._fingerprints.chosen_cases()
        if key and (content := self._cache.get(key)) is not None:
            bench.passes.kept[CHOSEN] = json.loads(content)
            return
        chosen = choose_cases(bench.subject, bench.passes, None, bench.executor.map)
        if key:
            self._cache.put(key, json.dumps(chosen).encode())

    def share_pass(self, data: Dataset) -> None:
        """Have the model's outputs on a split ready for the methods."""
        shared = self._bench.passes
        key = self._fingerprints and self._fingerprints.shared_pass(data)
        if key and (content := self._cache.get(key)) is not None:
            shared.computed[data.split] = passes.from_bytes(content)
            self.recalled_passes.append(f"{data.split} predictions")
            return
        outputs = shared.outputs(data)
        if key:
            self._cache.put(key, passes.to_bytes(outputs))
