"""One group of tests for each numbered step. Steps 5 and 8 are in test_sign_off.py."""

import asyncio
import os
import random
import shutil
import subprocess
import sys

import pytest
from signing_kit import (
    FIELDS,
    FILES,
    MODEL,
    Party,
    accepted_changes,
    changed,
    last_hole,
    make_dossier,
    other_digit,
    page_text,
    pdfsig,
    unsigned_pdf,
    write_files,
)

from auditkit.errors import InputError
from auditkit.evidence.listing import list_files
from auditkit.signing import sign_as_author, verify
from auditkit.signing.signed_pdf import NotIntact, read_signed_pdf


def test_an_untouched_dossier_passes(dossier, trust):
    result = verify(dossier, trust)
    assert (result.ok, result.problems, result.notes) == (True, [], [])
    assert result.manifest.files.keys() == FILES.keys()
    assert [(s.role, s.name) for s in result.signatures] == [("author", "Model Risk Team")]


def test_poppler_accepts_the_signature_and_shows_the_stamp(dossier):
    report = pdfsig(dossier / "dossier.pdf")
    assert "Signature is Valid" in report
    assert "Total document signed" in report
    assert "ETSI.CAdES.detached" in report
    text = page_text(dossier / "dossier.pdf")
    assert "Produced, not approved" in text
    assert "self-signed" in text


def test_the_stamp_keeps_markup_as_text_and_spells_what_no_font_has(tmp_path):
    party = Party(tmp_path, "<i>Команда</i> {size} \ua48c")
    text = page_text(make_dossier(tmp_path / "out", party.key) / "dossier.pdf")
    assert "<i>Команда</i> {size}" in text
    has_font = subprocess.check_output(["fc-list", ":charset=a48c"])
    assert ("\ua48c" if has_font else "[U+A48C]") in text


def test_signing_and_verifying_work_inside_an_event_loop(tmp_path):
    ca = Party(tmp_path, "Company CA", ca=True)
    key = Party(tmp_path, "Team", ca).key

    async def notebook_cell():
        return verify(make_dossier(tmp_path / "out", key), [ca.pem])

    assert asyncio.run(notebook_cell()).ok


def test_verifying_imports_nothing_heavy(dossier, trust):
    script = (
        "import sys, auditkit.cli.signatures, auditkit.signing as signing\n"
        "assert signing.verify(sys.argv[1], sys.argv[2:]).ok\n"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    run = subprocess.run([sys.executable, "-c", script, dossier, *trust], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    modules = set(run.stdout.decode().split())
    assert not modules & {"torch", "numpy", "pandas", "weasyprint"}
    assert not [name for name in modules if name.startswith("auditkit_")]


def test_bad_arguments_are_input_errors(dossier, trust, people):
    for arguments, message in [
        ((dossier, []), "at least one certificate"),
        ((dossier, [people["author"].p12]), "holds no certificate"),
        ((dossier, [dossier / "absent.pem"]), "cannot read the certificate"),
        ((dossier / "absent", trust), "no dossier at"),
        ((dossier, trust, dossier / "absent"), "no model at"),
        ((dossier, trust, None, {"aprover": trust[0]}), "did you mean 'approver'"),
    ]:
        with pytest.raises(InputError, match=message):
            verify(*arguments)


def test_step_1_names_a_pdf_that_is_no_dossier(dossier, trust, people):
    pdf = dossier / "dossier.pdf"
    for data, message in [
        (b"", "the file is damaged"),
        (pdf.read_bytes()[:-3000], "damaged"),
        (sign_as_author(unsigned_pdf(b""), FIELDS, people["author"].key), "not a dossier"),
        (unsigned_pdf(b"[]"), "the embedded manifest is damaged"),
    ]:
        pdf.write_bytes(data)
        (problem,) = verify(dossier, trust).problems
        assert problem.startswith("dossier.pdf: ")
        assert message in problem


def test_step_1_asks_for_an_upgrade_for_a_later_format(tmp_path, trust, people):
    dossier = make_dossier(tmp_path, people["author"].key, format_version=99, novelty=1)
    (problem,) = verify(dossier, trust).problems
    assert "format 99" in problem
    assert "upgrade auditkit" in problem


def test_step_2_refuses_an_unsigned_pdf(dossier, trust):
    (dossier / "dossier.pdf").write_bytes(unsigned_pdf((dossier / "manifest.json").read_bytes()))
    assert verify(dossier, trust).problems == ["dossier.pdf: not signed"]


def test_step_2_notices_a_changed_byte_in_the_document(original):
    pdf, chance = (original / "dossier.pdf").read_bytes(), random.Random(0)
    positions = [*range(20), *chance.sample(range(len(pdf)), 300), *range(len(pdf) - 30, len(pdf))]
    assert not accepted_changes(pdf, [(at, pdf[at] ^ 1 << chance.randrange(8)) for at in positions])


def test_step_2_notices_a_change_to_every_byte_of_the_envelope_and_its_padding(original):
    pdf, chance = (original / "dossier.pdf").read_bytes(), random.Random(0)
    digits = last_hole(pdf)[1:-1]
    changes = [other_digit(pdf, at + chance.randrange(2), chance) for at in digits[::2]]
    assert not accepted_changes(pdf, changes)


def test_step_2_notices_another_spelling_of_the_same_envelope(original):
    pdf = (original / "dossier.pdf").read_bytes()
    hole = last_hole(pdf)
    lower_case = [(at, pdf[at] | 0x20) for at in hole if pdf[at] in b"ABCDEF"][::20]
    blanks = [(at, blank) for at in (hole[0], hole[-2], hole[-1]) for blank in b" \n\0"]
    assert not accepted_changes(pdf, lower_case + blanks)


@pytest.mark.parametrize("tail", [b"\n", b"\0", b" ", b"x", b"% note\n", b"%%EOF\n"])
def test_step_3_refuses_appended_bytes(dossier, trust, tail):
    with (dossier / "dossier.pdf").open("ab") as pdf:
        pdf.write(tail)
    (problem,) = verify(dossier, trust).problems
    assert problem.startswith("dossier.pdf: ")


def test_step_4_refuses_another_key_under_the_same_name(tmp_path, trust):
    stranger = Party(tmp_path, "Model Risk Team")
    dossier = make_dossier(tmp_path / "out", stranger.key)
    result = verify(dossier, trust)
    (problem,) = result.problems
    assert "the author's certificate ('Model Risk Team') is not trusted" in problem
    assert (result.ok, result.manifest, result.signatures) == (False, None, [])


def test_step_4_does_not_let_a_trusted_person_issue_certificates(tmp_path, trust, people):
    friend = Party(tmp_path, "Another Team", people["author"])
    (problem,) = verify(make_dossier(tmp_path / "out", friend.key), trust).problems
    assert "is not trusted" in problem


@pytest.mark.parametrize("name", [*FILES, "manifest.json"])
def test_step_6_notices_a_changed_byte_in_each_file(dossier, trust, name):
    data = (dossier / name).read_bytes()
    for position in (0, len(data) // 2, len(data) - 1):
        (dossier / name).write_bytes(changed(data, position, data[position] ^ 1))
        assert verify(dossier, trust).problems == [f"{name}: changed after signing"]


def test_step_6_lists_every_fault(dossier, trust):
    extra = {".hidden": b"", "annex/new": b"", "evidence/manifest.json": b"", "dossier.html": b""}
    write_files(dossier, extra)
    (dossier / "manifest.json").unlink()
    (dossier / "evidence/performance.json").unlink()
    assert verify(dossier, trust).problems == [
        "manifest.json: missing",
        ".hidden: added after signing",
        "annex/new: added after signing",
        "dossier.html: changed after signing",
        "evidence/manifest.json: added after signing",
        "evidence/performance.json: missing",
    ]


def test_step_6_notes_what_a_file_manager_leaves(dossier, trust):
    write_files(dossier, {".DS_Store": b"\0", "annex/pictures/Thumbs.db": b"\0"})
    result = verify(dossier, trust)
    assert (result.ok, len(result.notes)) == (True, 2)
    write_files(dossier, {"desktop.ini/page.html": b""})
    assert verify(dossier, trust).problems == ["desktop.ini/page.html: added after signing"]


def test_step_6_lets_the_annex_be_withheld(dossier, trust):
    for count, folder in enumerate(["annex/pictures", "annex"], 1):
        shutil.rmtree(dossier / folder)
        result = verify(dossier, trust)
        assert result.ok
        assert result.notes == [f"annex/: {count} of 2 files withheld or erased"]


@pytest.mark.parametrize("name", ["dossier.pdf", "manifest.json", "dossier.html", "annex"])
def test_step_6_follows_no_link(dossier, trust, tmp_path, name):
    (dossier / name).symlink_to((dossier / name).rename(tmp_path / "outside"))
    (problem,) = verify(dossier, trust).problems
    assert problem.startswith(f"{name}: ")


def test_step_6_opens_no_pipe(dossier, trust):
    (dossier / "dossier.html").unlink()
    os.mkfifo(dossier / "dossier.html")
    assert verify(dossier, trust).problems == ["dossier.html: not a plain file"]
    with pytest.raises(InputError, match="only plain files"):
        list_files(dossier)


def test_step_6_does_not_follow_the_manifest_out_of_the_dossier(tmp_path, trust, people):
    files = list_files(write_files(tmp_path, FILES))
    outside = dict.fromkeys(["../dossier.html", f"{tmp_path}/dossier.html"], files["dossier.html"])
    dossier = make_dossier(tmp_path / "out", people["author"].key, files=files | outside)
    assert verify(dossier, trust).problems == [f"{name}: missing" for name in outside]


def test_step_6_is_skipped_with_a_note_for_the_pdf_alone(dossier, trust, tmp_path):
    result = verify((dossier / "dossier.pdf").rename(tmp_path / "sent.pdf"), trust)
    assert result.ok
    assert result.notes == ["sent.pdf: checked alone, without the evidence files or the annex"]


def test_step_7_takes_the_weights_and_not_the_code(dossier, trust, tmp_path):
    model = write_files(tmp_path / "model", MODEL)
    assert verify(dossier, trust, (model / "net.safetensors").rename(model / "renamed")).ok
    (problem,) = verify(dossier, trust, model / "net.py").problems
    assert "net.py: not the audited model" in problem


def test_step_7_checks_the_code_beside_the_weights(dossier, trust, tmp_path):
    model = write_files(tmp_path / "model", MODEL | {"net.py": b"other code"})
    problems = verify(dossier, trust, model / "net.safetensors").problems
    assert problems == [f"{model}/net.py: not the file that was audited"]
    (model / "net.py").unlink()
    result = verify(dossier, trust, model / "net.safetensors")
    assert (result.ok, "'net.py'" in result.notes[0]) == (True, True)


def test_step_7_needs_all_the_weights(tmp_path, trust, people):
    model = write_files(tmp_path / "model", {"m.onnx": b"graph", "m.onnx.data": b"weights"})
    files = list_files(model)
    identity = {"description": "A graph", "digest": None, "files": files, "weights": list(files)}
    dossier = make_dossier(tmp_path / "out", people["author"].key, model=identity)
    assert verify(dossier, trust, model / "m.onnx").ok
    (model / "m.onnx.data").write_text("trained again")
    assert "not the file that was audited" in verify(dossier, trust, model / "m.onnx").problems[0]
    (model / "m.onnx.data").unlink()
    assert "rest of its weights" in verify(dossier, trust, model / "m.onnx").problems[0]


def test_step_7_checks_every_listed_file_of_a_folder(dossier, trust, tmp_path):
    model = write_files(tmp_path / "model", MODEL)
    assert verify(dossier, trust, model).ok
    (model / "net.py").write_text("other code")
    (model / "net.safetensors").unlink()
    assert verify(dossier, trust, model).problems == [
        f"{model}/net.safetensors: missing from the model's folder",
        f"{model}/net.py: not the file that was audited",
    ]


def test_step_7_fails_for_a_model_that_was_audited_in_memory(tmp_path, trust, people):
    in_memory = {"description": "A network", "digest": None}
    dossier = make_dossier(tmp_path / "out", people["author"].key, model=in_memory)
    (problem,) = verify(dossier, trust, tmp_path).problems
    assert "records no model file" in problem


def test_a_stream_that_expands_past_the_limit_is_refused():
    with pytest.raises(NotIntact, match=r"embedded manifest is damaged.*limit"):
        read_signed_pdf(unsigned_pdf(b" " * (257 << 20)))
