"""Archive timestamps, under a moved clock. Days count from today."""

import asyncio
import random
import shutil
import subprocess
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import pytest
from asn1crypto.crl import CertificateList
from cryptography.hazmat.primitives.serialization import Encoding
from pdf_edits import EDITS, edit_field
from pyhanko.pdf_utils import generic
from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
from pyhanko.pdf_utils.reader import PdfFileReader
from pyhanko.sign.signers import PdfTimeStamper
from pyhanko.sign.validation import DocumentSecurityStore, ades
from pyhanko.sign.validation.policy_decl import PdfSignatureValidationSpec, SignatureValidationSpec
from pyhanko_certvalidator import ValidationContext
from pyhanko_certvalidator.context import CertValidationPolicySpec
from pyhanko_certvalidator.policy_decl import REQUIRE_REVINFO, CertRevTrustPolicy
from pyhanko_certvalidator.registry import SimpleTrustManager
from signing_kit import (
    Authority,
    Party,
    accepted_changes,
    days,
    last_hole,
    make_dossier,
    other_digit,
    pdfsig,
    timestamp_server,
    usage,
)
from typer.testing import CliRunner

import auditkit
from auditkit.cli.app import app
from auditkit.errors import InputError
from auditkit.signing import ROLES, NotVerified, pades, renew, sign, verify
from auditkit.signing.certificates import read_certificates
from auditkit.signing.signed_pdf import NotIntact, read_signed_pdf

YEAR = 365
CA_USAGE, SIGNING_USAGE = usage("key_cert_sign", "crl_sign"), usage("content_commitment")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A company certificate for one year, and three authorities that follow one another."""
    folder = tmp_path_factory.mktemp("world")
    company = Party(folder, "Company Root", ca=True, valid=(-9, 6 * YEAR))
    team = Party(folder, "Model Risk Team", company, valid=(-1, YEAR))
    lives = [(-9, 5 * YEAR), (-9, 9 * YEAR), (7 * YEAR, 13 * YEAR)]
    roots = [Party(folder, f"Root {n}", ca=True, valid=life) for n, life in enumerate(lives)]
    clocks = [Authority(folder, roots[n], f"Clock {n}", valid=life) for n, life in enumerate(lives)]
    with timestamp_server(clocks[0].answer) as url:
        dossier = make_dossier(folder / "dossier", team.key, url)
    named = {"trust": [company.pem], "timestamp_trust": [root.pem for root in roots]}
    return SimpleNamespace(
        company=company, team=team, roots=roots, clocks=clocks, dossier=dossier, named=named
    )


@pytest.fixture
def signed(world, tmp_path):
    return shutil.copytree(world.dossier, tmp_path / "signed")


@pytest.fixture
def renewer(world):
    def run(dossier, clock=1, **changes):
        with timestamp_server(world.clocks[clock].answer) as url:
            return renew(dossier, url, **world.named | changes)

    return run


@pytest.fixture(scope="module")
def renewed_pdf(world, tmp_path_factory):
    dossier = shutil.copytree(world.dossier, tmp_path_factory.mktemp("renewed") / "dossier")
    with timestamp_server(world.clocks[1].answer) as url:
        renew(dossier, url, **world.named)
    return (dossier / "dossier.pdf").read_bytes()


def test_pyhankos_etsi_validation_agrees_on_a_signature_from_ten_years_ago(tmp_path, travel, crl):
    def passes_etsi_validation():
        anchors = SimpleTrustManager.build([read_certificates(path)[0] for path in trust])
        policy = CertValidationPolicySpec(anchors, CertRevTrustPolicy(REQUIRE_REVINFO))
        reader = PdfFileReader(BytesIO((dossier / "dossier.pdf").read_bytes()))
        spec = PdfSignatureValidationSpec(SignatureValidationSpec(policy), diff_policy=None)
        result = asyncio.run(ades.ades_lta_validation(reader.embedded_signatures[0], spec))
        return result.ades_subindic.status.name == "PASSED"

    start = -11 * YEAR
    roots = [
        Party(tmp_path, name, ca=True, valid=(start, YEAR), extension=CA_USAGE) for name in "ABC"
    ]
    trust = [root.pem for root in roots]
    team = Party(tmp_path, "Team", roots[0], valid=(start, -9 * YEAR), extension=SIGNING_USAGE)
    first = Authority(tmp_path, roots[1], valid=(start, -5 * YEAR))
    second = Authority(tmp_path, roots[2], valid=(start, YEAR))
    travel(-10 * YEAR)
    with timestamp_server(first.answer) as url:
        dossier = make_dossier(tmp_path / "out", team.key, url)
    assert not passes_etsi_validation()
    for day, clock, issuer in ((10 - 10 * YEAR, first, roots[0]), (-6 * YEAR, second, roots[1])):
        travel(day)
        with timestamp_server(clock.answer) as url:
            renew(dossier, url, trust, crls=[crl(issuer, day=day)])
    travel(0)
    assert verify(dossier, trust).ok
    with (dossier / "dossier.pdf").open("r+b") as file:  # what ETSI's validation would fetch
        listed = CertificateList.load(crl(roots[2], encoding=Encoding.DER).read_bytes())
        DocumentSecurityStore.add_dss(file, None, crls=[listed])
    assert passes_etsi_validation()


def test_a_chain_of_renewals_outlives_the_signer_and_two_authorities(
    world, signed, renewer, travel
):
    assert verify(signed, **world.named).renew_by.date() == days(5 * YEAR).date()
    travel(4 * YEAR)
    assert renewer(signed, 1).renew_by.date() == days(9 * YEAR).date()
    travel(7 * YEAR)
    assert "expired on" in verify(world.dossier, **world.named).problems[0]
    assert verify(signed, **world.named).ok
    travel(10 * YEAR)
    assert "expired on" in verify(signed, **world.named).problems[0]
    with pytest.raises(NotVerified):  # it is too late to mend the chain
        renewer(signed, 2)
    travel(8 * YEAR)
    renewer(signed, 2)
    travel(10 * YEAR)
    result = verify(signed, **world.named, require={"author": world.team.pem})
    assert (result.ok, result.signatures[0].timestamped) == (True, True)
    assert [renewal.authority for renewal in result.renewals] == ["Clock 1", "Clock 2"]
    assert result.renew_by.date() == days(13 * YEAR).date()
    for missing in world.roots[1:]:
        others = [root.pem for root in world.roots if root is not missing]
        assert not verify(signed, [world.company.pem], timestamp_trust=others).ok


def test_a_timestamp_from_after_the_expiry_proves_nothing(world, signed, travel):
    travel(6 * YEAR)
    pdf = signed / "dossier.pdf"
    with timestamp_server(world.clocks[1].answer) as url:
        pdf.write_bytes(pades.add_archive_timestamp(pdf.read_bytes(), pades.Authority(url), [], []))
    assert "expired on" in verify(signed, **world.named).problems[0]


def test_sign_off_may_follow_a_renewal_and_needs_no_timestamp_of_its_own(
    world, signed, people, trust, renewer, travel
):
    named = world.named | {"trust": [world.company.pem, *trust]}
    for role in ROLES[1:]:
        renewer(signed, **named)
        sign(signed, role, people[role].key, "approve", **named)
    approval = {"require": {"approver": people["approver"].pem}}
    travel(60)
    (problem,) = verify(signed, **named, **approval).problems
    assert "the approver's certificate ('Risk Committee') expired" in problem
    travel(0)
    renewer(signed, **named)
    travel(8 * YEAR)
    result = verify(signed, **named, **approval)
    assert (result.ok, len(result.renewals)) == (True, 3)
    assert pdfsig(signed / "dossier.pdf").count("Signature is Valid") == 3


def test_openssl_accepts_the_archive_timestamp(world, renewed_pdf, tmp_path):
    hole = last_hole(renewed_pdf)
    (tmp_path / "data").write_bytes(renewed_pdf[: hole.start] + renewed_pdf[hole.stop :])
    (tmp_path / "token").write_bytes(bytes.fromhex(renewed_pdf[hole[1] : hole[-1]].decode()))
    command = ["openssl", "ts", "-verify", "-data", "data", "-in", "token", "-token_in", "-CAfile"]
    subprocess.run([*command, world.roots[1].pem], cwd=tmp_path, check=True)


def test_stored_revocation_lists_stand_in_once_the_certificate_has_ended(
    world, signed, renewer, travel, crl, tmp_path
):
    stranger, old = Party(tmp_path, "Another CA", ca=True), crl(world.company)
    renewer(signed, trust=[world.company.pem, stranger.pem], crls=[old, crl(stranger)])
    store = DocumentSecurityStore.read_dss(
        PdfFileReader(BytesIO((signed / "dossier.pdf").read_bytes()))
    )
    names = {certificate.subject.native["common_name"] for certificate in store.load_certs()}
    assert names == {"Model Risk Team", "Company Root", "Clock 0", "Root 0", "Clock 1", "Root 1"}
    assert len(store.crls) == 1
    travel(100)  # it could have been revoked since
    assert "out of date" in verify(signed, **world.named, crls=[old]).problems[0]
    assert "covered by none" in verify(signed, **world.named, crls=[crl(stranger)]).problems[0]
    travel(8 * YEAR)
    for lists in ([], [old]):
        result = verify(signed, **world.named, crls=lists)
        note = f"revocation was checked only up to {days(-5):%Y-%m-%d} for 'Model Risk Team'"
        assert (result.ok, result.notes) == (True, [f"dossier.pdf: {note}"])
    revoked = crl(world.company, world.team, day=200)
    assert "was revoked" in verify(signed, **world.named, crls=[revoked]).problems[0]


@pytest.mark.parametrize(("day", "holds"), [(50, False), (150, True)])
def test_an_authority_that_is_revoked_after_a_renewal_still_counts(
    world, signed, renewer, travel, crl, day, holds
):
    travel(100)
    renewer(signed)
    travel(200)
    lists = [crl(world.company, day=200), crl(world.roots[0], world.clocks[0], day=day, until=200)]
    assert verify(signed, **world.named, crls=lists).signatures[0].timestamped == holds


def test_a_refused_renewal_leaves_the_folder_as_it_was(world, signed, renewer):
    def contents():
        return {path: path.read_bytes() for path in signed.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(InputError, match=r"not renewed.*'Clock 1' is not trusted.*--timestamp-t"):
        renewer(signed, timestamp_trust=[])
    with (
        timestamp_server(world.clocks[1].answer, lambda request: b"busy") as url,
        pytest.raises(InputError, match="no usable timestamp"),
    ):
        renew(signed, url, **world.named)
    with pytest.raises(InputError, match="name the folder"):
        renewer(signed / "dossier.pdf")
    assert contents() == before
    (signed / "dossier.html").write_text("edited")
    asked = []
    with timestamp_server(world.clocks[1].answer, paths=asked) as url, pytest.raises(NotVerified):
        renew(signed, url, **world.named)
    assert (asked, contents()[signed / "dossier.pdf"]) == ([], before[signed / "dossier.pdf"])


def test_a_changed_byte_in_a_renewal_is_noticed(world, renewed_pdf):
    pdf, chance = renewed_pdf, random.Random(3)
    start = (world.dossier / "dossier.pdf").stat().st_size
    places = [*chance.sample(range(start, len(pdf)), 60), *range(len(pdf) - 12, len(pdf))]
    changes = [(at, pdf[at] ^ 1 << chance.randrange(8)) for at in places]
    changes += [other_digit(pdf, at, chance) for at in last_hole(pdf)[1:-1:47]]
    assert not accepted_changes(pdf, changes)


def retitle(writer):
    writer.document_meta.title = "Approved"
    writer.update_root()


def add_object(writer):
    writer.add_object(generic.StreamObject(stream_data=b"q Q"))


def store_a_page(writer):
    writer.root["/DSS"] = writer.root["/Pages"]["/Kids"].raw_get(0)
    writer.update_root()


FORGERIES = EDITS | {
    "new title": retitle,
    "stray object": add_object,
    "page as validation data": store_a_page,
    "script on a field": edit_field(1, "/AA", generic.DictionaryObject()),
}


@pytest.mark.parametrize("edit", FORGERIES.values(), ids=FORGERIES)
def test_a_renewal_carries_no_other_change(world, renewed_pdf, edit):
    def edited(pdf):
        writer = IncrementalPdfFileWriter(BytesIO(pdf))
        edit(writer)
        return writer

    stamper = PdfTimeStamper(world.clocks[1].stamper)
    for pdf in ((world.dossier / "dossier.pdf").read_bytes(), renewed_pdf):
        edited(pdf).write(alone := BytesIO())
        within = stamper.timestamp_pdf(edited(pdf), "sha256")
        before = stamper.timestamp_pdf(
            IncrementalPdfFileWriter(BytesIO(alone.getvalue())), "sha256"
        )
        for forged in (alone, within, before):
            with pytest.raises(NotIntact, match=r"changed|unknown entry"):
                read_signed_pdf(forged.getvalue())


@pytest.mark.parametrize("hidden", [b"1 0 obj null endobj\n", b"1 %\n0 obj null endobj\n"])
def test_a_renewal_hides_no_object_from_the_cross_references(world, renewed_pdf, hidden):
    writer = IncrementalPdfFileWriter(BytesIO(renewed_pdf))
    writer.prev.stream.seek(0, 2)
    writer.prev.stream.write(hidden)
    forged = PdfTimeStamper(world.clocks[1].stamper).timestamp_pdf(writer, "sha256").getvalue()
    with pytest.raises(NotIntact, match="changed between"):
        read_signed_pdf(forged)


def test_another_programs_timestamp_and_validation_data_are_accepted(
    world, signed, travel, crl, renewer
):
    pdf, clock = signed / "dossier.pdf", world.clocks[1].stamper
    clock.fixed_dt = None
    context = ValidationContext(read_certificates(world.roots[1].pem))
    with pdf.open("r+b") as file:
        listed = CertificateList.load(crl(world.company, encoding=Encoding.DER).read_bytes())
        DocumentSecurityStore.add_dss(file, b"signature", crls=[listed])
        PdfTimeStamper(clock).timestamp_pdf(
            IncrementalPdfFileWriter(file), "sha512", context, in_place=True
        )
    travel(7 * YEAR)
    result = verify(signed, **world.named)
    assert (result.ok, len(result.renewals)) == (True, 1)
    assert "no timestamp covers" in result.notes[0]
    for tail in (b" ", b"% note\n", pdf.read_bytes()[-30:]):
        with pytest.raises(NotIntact):
            read_signed_pdf(pdf.read_bytes() + tail)
    assert len(renewer(signed).renewals) == 2


def test_the_command_renews_a_stored_dossier_which_is_still_a_baseline(world, tmp_path, travel):
    stored = Path(__file__).parent / "stored" / "format-1"
    dossier = shutil.copytree(stored / "dossier", tmp_path / "dossier")
    signers = [stored / f"{role}.pem" for role in ROLES]
    start, end = (read_certificates(signers[0])[0].not_valid_before - days(0)).days, 40 * YEAR
    root = Party(tmp_path, "Long Root", ca=True, valid=(start, end))
    options = [f"--trust={path}" for path in (*signers, root.pem)]
    travel(start + 30)
    with timestamp_server(Authority(tmp_path, root, valid=(start, end)).answer) as url:
        command = ["renew", str(dossier), "--timestamp-url", url, *options]
        result = CliRunner().invoke(app, command)
        assert (result.exit_code, "Archived: on" in result.output) == (0, True)
        assert f"Renew by: {days(end):%Y-%m-%d}" in result.output
        assert CliRunner().invoke(app, command[:-2]).exit_code == 1
    travel(start + 25 * YEAR)
    auditkit.open_baseline(dossier, signers, timestamp_trust=[root.pem])
    with pytest.raises(InputError, match="expired on"):
        auditkit.open_baseline(stored / "dossier", signers, timestamp_trust=[root.pem])
