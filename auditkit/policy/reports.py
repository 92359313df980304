"""The verdict in the forms that build systems read."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from auditkit import wording
from auditkit.evidence.store import Dossier
from auditkit.wording import printable

_MARKDOWN_LINES = 15
_MARKDOWN_MARK = "<!-- auditkit -->"

MARKS = {
    "junit": b'classname="auditkit.',
    "json": b'"verdict": ',
    "markdown": _MARKDOWN_MARK.encode(),
}
"""How a report of each kind is recognised."""
MARKDOWN_WITHOUT_VERDICT = f"{_MARKDOWN_MARK}\n## The audit did not finish\n".encode()


def junit(dossier: Dossier) -> bytes:
    """Anything that blocks a pass is a failure or an error here, never a skip."""
    judgement, suite = dossier.judgement, _suite(dossier.manifest.system)
    for rule in judgement.rules:
        kind = {"broken": "failure", "undecided": "error", "waived": "skipped"}.get(rule.outcome)
        _case(suite, "rules", rule.rule, kind, rule.explanation)
    for name, record in dossier.evidence.items():
        kind = {"ok": None, "error": "error"}.get(record.status, "skipped")
        case = _case(suite, "methods", name, kind, f"{record.status}: {record.answer}")
        case.set("time", str(dossier.manifest.seconds.get(name, 0)))
    told = {rule.explanation for rule in judgement.rules}
    for kind, reasons in [("failure", judgement.failures), ("error", judgement.doubts)]:
        for reason in reasons:
            if reason not in told:
                _case(suite, "verdict", reason, kind, reason)
    kind = {"fail": "failure", "inconclusive": "error"}.get(judgement.verdict)
    _case(suite, "verdict", "verdict", kind, f"{judgement.headline}: {judgement.summary}")
    return _document(suite)


def junit_without_verdict() -> bytes:
    """The cause is left to the job's log, because an input error may quote the data."""
    suite = _suite("auditkit")
    _case(suite, "verdict", "verdict", "error", "The audit did not finish.")
    return _document(suite)


def markdown(dossier: Dossier) -> str:
    judgement = dossier.judgement
    changes = judgement.comparison.changes if judgement.comparison else []
    sections = {
        "Failures": judgement.failures,
        "Doubts": judgement.doubts,
        "Rules met": [rule.explanation for rule in judgement.rules if rule.outcome == "met"],
        "Waived": [fault for waiver in judgement.waivers for fault in waiver.waived],
        "Other changes": [c.message for c in changes if c.effect in ("better", "changed")],
        "Warnings": judgement.warnings,
    }
    lines = [
        _MARKDOWN_MARK,
        f"## {_text(dossier.manifest.system)}: {judgement.headline}",
        "",
        _text(judgement.summary),
    ]
    for title, items in sections.items():
        if items:
            lines += ["", f"**{title}**", "", *(f"- {_text(i)}" for i in items[:_MARKDOWN_LINES])]
        if len(items) > _MARKDOWN_LINES:
            lines.append(f"- and {wording.number(len(items) - _MARKDOWN_LINES)} more")
    return "\n".join(lines) + "\n"


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~#&$@!]|:(?! ))", r"\\\1", printable(text))


def _suite(name: str) -> Element:
    return Element("testsuite", name=printable(name))


def _case(suite: Element, group: str, name: str, kind: str | None, message: str) -> Element:
    case = SubElement(suite, "testcase", classname=f"auditkit.{group}", name=printable(name))
    if kind:
        # GitLab shows only the element's text, and some others only the attribute.
        SubElement(case, kind, message=printable(message)).text = printable(message)
    return case


def _document(suite: Element) -> bytes:
    suite.set("tests", str(len(suite)))
    for total, kind in [("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]:
        suite.set(total, str(len(suite.findall(f"testcase/{kind}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    content: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return content
