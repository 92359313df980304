"""The published JSON Schemas. ``python -m auditkit.evidence.schemas FOLDER`` writes them."""

import json
import sys
from pathlib import Path
from typing import Any

from auditkit.evidence.annex import Annex
from auditkit.evidence.base import Record
from auditkit.evidence.clauses import Compliance
from auditkit.evidence.judgement import Judgement
from auditkit.evidence.manifest import Manifest
from auditkit.evidence.records import Evidence
from auditkit.evidence.scope import Scope

_RECORDS: dict[str, type[Record]] = {
    "evidence": Evidence,
    "manifest": Manifest,
    "verdict": Judgement,
    "scope": Scope,
    "clauses": Compliance,
    "annex": Annex,
}


def schemas() -> dict[str, dict[str, Any]]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": dialect | record.model_json_schema(mode="serialization")
        for name, record in _RECORDS.items()
    }


if __name__ == "__main__":
    for file, schema in schemas().items():
        Path(sys.argv[1], file).write_text(json.dumps(schema, indent=1) + "\n", encoding="utf-8")
