"""Refuse, before any work, a rule or waiver that could never take effect."""

import glob
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from auditkit.config import Config, Rule, Waiver
from auditkit.engine.method import AnyMethod
from auditkit.errors import InputError, suggestion


def check_entries(config: Config, methods: Sequence[AnyMethod]) -> None:
    """Against what the methods declare, which needs no model or data."""
    entries: list[Rule | Waiver] = [*config.rules, *config.waivers]
    for entry in entries:
        _check_name(entry, "metric", [f"{m.name}.{own}" for m in methods for own in m.metrics])
        _check_name(entry, "finding", [f"{m.name}.{own}" for m in methods for own in m.findings])
    shares = [f"{m.name}.{own}" for m in methods for own in m.shares]
    for rule in config.rules:
        if rule.metric and matches(rule.metric, shares):
            _check_share(rule)


def check_possible(rules: Iterable[Rule], method: str, possible: Collection[str]) -> None:
    """Once the subject is loaded, a name that ends in a column or concept can be checked too."""
    for rule in rules:
        if rule.metric and rule.metric.startswith(f"{method}."):
            _check_name(rule, "metric", [f"{method}.{own}" for own in possible])


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Only ``*`` is special, since a column's name may hold brackets or a question mark."""
    return any(fnmatchcase(name, glob.escape(each).replace("[*]", "*")) for each in patterns)


def _check_name(entry: Rule | Waiver, kind: str, known: list[str]) -> None:
    name = getattr(entry, kind)
    if name is not None and not matches(name, known):
        owner = type(entry).__name__.lower()
        raise InputError(f"a {owner} names the unknown {kind} {name!r}; {suggestion(name, known)}")


def _check_share(rule: Rule) -> None:
    for key, limit in [("min", rule.min), ("max", rule.max)]:
        # Alone, max = 1 always holds, and probably means 1%.
        if limit is not None and (abs(limit) > 1 or (limit == 1 and rule.min is None)):
            raise InputError(
                f"the rule on {rule.metric} has {key} = {limit:g}, but that metric is a share, "
                f"never above 1; write {limit:g}% as {limit / 100:g}"
            )
