"""Decide which methods run, and check their settings and the rules before any work."""

from dataclasses import dataclass

from auditkit.config import Config, parse
from auditkit.engine.method import AnyMethod, Settings
from auditkit.engine.registry import Registry
from auditkit.engine.rule_checks import check_entries
from auditkit.errors import InputError, suggestion


@dataclass(frozen=True)
class Step:
    method: AnyMethod
    settings: Settings
    version: str


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    required: list[str]
    """The methods that the audit file names. Each must give reliable evidence."""
    skipped: list[str]
    """Those that `[run] only` or `skip` left out."""


def make_plan(config: Config, registry: Registry) -> Plan:
    only, skip = config.run.only, config.run.skip
    named = [*config.methods, *(only or [])]
    for name in [*named, *skip, *config.run.time_limits]:
        if name in registry.broken and name not in registry.methods:
            raise InputError(f"the plugin {name!r} failed to load: {registry.broken[name]}")
        if name not in registry.methods:
            raise InputError(
                f"no method {name!r} is installed; {suggestion(name, registry.methods)}"
            )
    candidates = [name for name in registry.methods if registry.runs_unasked(name) or name in named]
    candidates.sort(key=lambda name: registry.methods[name].position)
    chosen = [name for name in candidates if name not in skip and (only is None or name in only)]
    settings = {
        name: parse(
            registry.methods[name].settings, config.methods.get(name, {}), f"methods.{name}"
        )
        for name in candidates
    }
    check_entries(config, [registry.methods[name] for name in candidates])
    return Plan(
        [Step(registry.methods[n], settings[n], registry.providers[n].version) for n in chosen],
        required=list(dict.fromkeys(named)),
        skipped=[name for name in candidates if name not in chosen],
    )
