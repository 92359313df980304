"""Signing as reviewer and approver, with verification steps 3, 5 and 8."""

import random
import shutil
from io import BytesIO

import pytest
from pdf_edits import EDITS
from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
from signing_kit import Party, accepted_changes, days, make_dossier, page_text, pdfsig

from auditkit.errors import InputError
from auditkit.signing import NotVerified, pades, sign, sign_off, statement, verify
from auditkit.signing.statement import Statement

NEXT_WEEK = days(7).date()


@pytest.fixture(scope="module")
def signer(people, trust):
    def sign_as(folder, role, decision="approve", key_of=None, **options):
        return sign(folder, role, people[key_of or role].key, decision, trust, **options)

    return sign_as


@pytest.fixture(scope="module")
def approved(original, signer, tmp_path_factory):
    folder = shutil.copytree(original, tmp_path_factory.mktemp("approved") / "dossier")
    signer(folder, "reviewer", comment="Checked <b>twice</b> {{ 1 + 1 }}\n Проверено")
    signer(folder, "approver", valid_until=NEXT_WEEK)
    return folder


@pytest.fixture
def gate(people, trust):
    def problems(folder, role="approver", by="approver"):
        return verify(folder, trust, require={role: people[by].pem}).problems

    return problems


def test_three_signatures_hold_and_show(approved, trust, gate):
    result = verify(approved, trust)
    assert (result.problems, result.notes, gate(approved)) == ([], [], [])
    comment = "Checked <b>twice</b> {{ 1 + 1 }} Проверено"
    assert [(s.name, s.statement.summary, s.statement.comment) for s in result.signatures] == [
        ("Model Risk Team", "produced, not approved", ""),
        ("Validation", "approved, no expiry", comment),
        ("Risk Committee", f"approved until {NEXT_WEEK}", ""),
    ]
    assert pdfsig(approved / "dossier.pdf").count("Signature is Valid") == 3
    text = page_text(approved / "dossier.pdf")
    assert comment in text
    assert f"Approved until {NEXT_WEEK}" in text
    assert gate(approved / "dossier.pdf") == []


def test_a_changed_byte_in_any_revision_is_noticed(approved):
    pdf, chance = (approved / "dossier.pdf").read_bytes(), random.Random(1)
    changes = [
        (at, pdf[at] ^ 1 << chance.randrange(8)) for at in chance.sample(range(len(pdf)), 200)
    ]
    assert not accepted_changes(pdf, changes)


def test_signing_verifies_first(dossier, signer):
    before = (dossier / "dossier.pdf").read_bytes()
    (dossier / "dossier.html").write_text("another story")
    with pytest.raises(NotVerified, match=r"dossier\.html: changed"):
        signer(dossier, "reviewer")
    assert (dossier / "dossier.pdf").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid_until": days(-1).date()}, "expired already"),
        ({"valid_until": NEXT_WEEK, "decision": "reject"}, "only an approval"),
        ({"decision": "aprove"}, "did you mean 'approve'"),
        ({"comment": "fine\x1b[2J"}, "control character"),
        ({"comment": "Too long. " * 300}, "shorten the comment"),
        ({"timestamp_url": "authority"}, "must start with http"),
    ],
)
def test_bad_input_leaves_the_dossier_alone(dossier, signer, trust, options, message):
    with pytest.raises(InputError, match=message):
        signer(dossier, "reviewer", **options)
    result = verify(dossier, trust)
    assert (result.ok, len(result.signatures)) == (True, 1)


def test_a_signer_does_not_erase_one_who_finished_first(dossier, signer, trust, monkeypatch):
    def be_overtaken(*arguments):
        monkeypatch.undo()
        signer(dossier, "reviewer", "reject", key_of="approver")
        return pades.add_signature(*arguments)

    monkeypatch.setattr(sign_off, "add_signature", be_overtaken)
    with pytest.raises(InputError, match="changed while it was being signed"):
        signer(dossier, "reviewer")
    result = verify(dossier, trust)
    assert (result.ok, result.signatures[-1].statement.decision) == (True, "reject")


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("when", ["unsigned", "before signing", "while signing"])
def test_step_3_refuses_a_later_edit(dossier, people, trust, monkeypatch, edit, when):
    def edited(stream):
        writer = IncrementalPdfFileWriter(stream)
        edit(writer)
        return writer

    pdf = (dossier / "dossier.pdf").read_bytes()
    if when == "while signing":
        monkeypatch.setattr(pades, "IncrementalPdfFileWriter", edited)
    else:
        output = BytesIO()
        edited(BytesIO(pdf)).write(output)
        pdf = output.getvalue()
    message = "changed or added to after the author signed"
    if when != "unsigned":
        approval = Statement(role="reviewer", decision="approve")
        pdf = pades.add_signature(pdf, approval, people["reviewer"].key)
        message = "changed between the author's signature and the reviewer's"
    (dossier / "dossier.pdf").write_bytes(pdf)
    assert verify(dossier, trust).problems == [f"dossier.pdf: {message}"]


@pytest.mark.parametrize(
    ("verdict", "earlier", "role", "key_of", "message"),
    [
        ("pass", None, "approver", "approver", "the reviewer signs next"),
        ("pass", None, "reviewer", "author", "also the author's"),
        ("pass", "approve", "approver", "reviewer", "also the reviewer's"),
        ("pass", "reject", "approver", "approver", "nothing follows a rejection"),
        ("fail", None, "reviewer", "reviewer", "needs a comment"),
        ("inconclusive", "approve", "approver", "approver", "needs a comment"),
    ],
)
def test_step_5_holds_the_same_rules_as_signing(
    tmp_path, people, trust, signer, verdict, earlier, role, key_of, message
):
    dossier = make_dossier(tmp_path, people["author"].key, verdict=verdict)
    if earlier:
        signer(dossier, "reviewer", earlier, comment="The risk is known.")
    with pytest.raises(InputError, match=message):
        signer(dossier, role, key_of=key_of, comment=" ")
    pdf, forced = dossier / "dossier.pdf", Statement(role=role, decision="approve")
    pdf.write_bytes(pades.add_signature(pdf.read_bytes(), forced, people[key_of].key))
    (problem,) = verify(dossier, trust).problems
    assert message in problem


def test_step_5_sees_one_key_behind_two_certificates(dossier, people, trust, tmp_path):
    twin = Party(tmp_path, "Another Team", private=people["author"].private)
    with pytest.raises(InputError, match="also the author's"):
        sign(dossier, "reviewer", twin.key, "approve", trust)


def test_step_5_lets_nothing_follow_the_approver(approved, signer):
    with pytest.raises(InputError, match="nothing follows the approver"):
        signer(approved, "reviewer", "reject")


def test_step_8_refuses_a_rejection(dossier, signer, trust, gate):
    signer(dossier, "reviewer")
    signer(dossier, "approver", "reject")
    assert verify(dossier, trust).ok
    rejection = ["dossier.pdf: the approver rejected this dossier"]
    assert gate(dossier) == gate(dossier, "reviewer", by="reviewer") == rejection


def test_step_8_refuses_an_approval_from_the_day_after_its_last(approved, trust, gate, monkeypatch):
    monkeypatch.setattr(statement, "now", lambda: days(7).replace(*NEXT_WEEK.timetuple()[:3], 23))
    assert gate(approved) == []
    monkeypatch.setattr(statement, "now", lambda: days(8).replace(hour=0))
    expiry = [f"dossier.pdf: the approver's approval expired after {NEXT_WEEK}"]
    assert gate(approved) == verify(approved, trust).notes == expiry


def test_step_8_refuses_a_pdf_with_its_last_revision_cut_off(approved, trust, gate, tmp_path):
    pdf = (approved / "dossier.pdf").read_bytes()
    cut = tmp_path / "cut.pdf"
    cut.write_bytes(pdf[: pdf.rindex(b"%%EOF\n", 0, -6) + 6])
    assert len(verify(cut, trust).signatures) == 2
    assert gate(cut) == ["cut.pdf: the approver has not signed"]


def test_step_8_wants_the_very_certificate(approved, gate):
    (problem,) = gate(approved, by="reviewer")
    assert "another certificate ('Risk Committee') than the required one ('Validation')" in problem
