"""Conduct an audit, and turn it into the files that a dossier stores."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version

from auditkit import kernels
from auditkit.config import AuditFile
from auditkit.engine.registry import DISTRIBUTION
from auditkit.engine.workbench import set_up
from auditkit.evaluation import Audit, Options, conduct
from auditkit.evidence import store
from auditkit.evidence.base import Record
from auditkit.evidence.manifest import MANIFEST_FILE, Manifest
from auditkit.statements import read_compliance

_RECORDED_PACKAGES = (DISTRIBUTION, "torch", "numpy", "scipy", "pandas", "scikit-learn")


def record(audit_file: AuditFile, options: Options) -> dict[str, bytes]:
    """Each file's content by its path. The manifest does not list the others yet."""
    setup = set_up(audit_file, options.get("plugins", ()))
    compliance = read_compliance(setup.config.dossier, setup.folder, setup.registry.clause_maps)
    audit = conduct(setup, {"cache": True, **options})
    chosen = {decision.case: decision.chosen_as for decision in audit.gathered.annex.decisions}
    records: dict[str, Record] = {
        MANIFEST_FILE: _manifest(audit),
        store.SCOPE_FILE: audit.outline.scope.model_copy(update={"chosen_cases": chosen}),
        store.VERDICT_FILE: audit.judgement,
        store.CLAUSES_FILE: compliance,
        store.ANNEX_FILE: audit.gathered.annex,
    } | {store.evidence_file(name): evidence for name, evidence in audit.evidence.items()}
    return {name: store.to_json(stored) for name, stored in records.items()} | audit.gathered.files


def _manifest(audit: Audit) -> Manifest:
    return Manifest(
        verdict=audit.verdict,
        warnings=len(audit.judgement.warnings),
        system=audit.setup.config.system.name,
        created=datetime.now(UTC).replace(microsecond=0),
        model=audit.outline.model,
        data=audit.outline.data,
        environment={name: version(name) for name in _RECORDED_PACKAGES}
        | {
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "device": audit.setup.config.run.device,
            "kernels": kernels.backend(audit.setup.config.run.device),
        },
        seconds=audit.gathered.seconds,
        cached=audit.gathered.cached,
    )
