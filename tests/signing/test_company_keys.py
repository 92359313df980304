"""Verification step 4 with CA chains, revocation lists, timestamps and tokens."""

import random
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding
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

from auditkit.errors import InputError
from auditkit.signing import PasswordError, load_key, sign, trust, verify

SOFTHSM = Path("/usr/lib/softhsm/libsofthsm2.so")


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    folder = tmp_path_factory.mktemp("company")
    root = Party(folder, "Company Root", ca=True, valid=(-9, 900))
    issuer = Party(folder, "Company Issuing CA", root, ca=True, valid=(-9, 900))
    team = Party(folder, "Model Risk Team", issuer)
    dossier = make_dossier(folder / "dossier", team.key)
    return SimpleNamespace(root=root, issuer=issuer, team=team, dossier=dossier)


def test_any_link_of_the_chain_can_be_the_trusted_one(company, tmp_path):
    for party in (company.root, company.issuer, company.team):
        result = verify(company.dossier, [party.pem])
        assert (result.ok, result.signatures[0].self_signed) == (True, False)
        assert "revocation was not checked" in result.notes[0]
    for stranger in (Party(tmp_path, "Company Root", ca=True), Party(tmp_path, "Not a CA")):
        (problem,) = verify(company.dossier, [stranger.pem]).problems
        assert "is not trusted" in problem


def test_an_employee_cannot_issue_certificates(company, tmp_path):
    dossier = make_dossier(tmp_path / "out", Party(tmp_path, "Board", company.team).key)
    (problem,) = verify(dossier, [company.root.pem]).problems
    assert "is not trusted" in problem


@pytest.mark.parametrize(
    ("usages", "depth", "is_trusted"),
    [
        (["key_cert_sign"], None, True),
        (["key_cert_sign"], 1, True),
        (["key_cert_sign"], 0, False),
        (["digital_signature", "crl_sign"], None, False),
    ],
)
def test_a_root_issues_only_what_its_certificate_allows(tmp_path, usages, depth, is_trusted):
    root = Party(tmp_path, "Root", ca=True, depth=depth, extension=usage(*usages))
    issuer = Party(tmp_path, "Issuing CA", root, ca=True, extension=usage("key_cert_sign"))
    team = Party(tmp_path, "Team", issuer)
    assert verify(make_dossier(tmp_path / "out", team.key), [root.pem]).ok == is_trusted
    openssl = ["openssl", "verify", "-trusted", root.pem, "-untrusted", issuer.pem, team.pem]
    assert (subprocess.run(openssl, capture_output=True).returncode == 0) == is_trusted


def test_a_root_issues_only_the_names_that_it_may(tmp_path):
    board = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Board")])
    limits = x509.NameConstraints(None, [x509.DirectoryName(board)])
    root = Party(tmp_path, "Root", ca=True, extension=limits)
    for name in ("Team", "Board"):
        dossier = make_dossier(tmp_path / name, Party(tmp_path, name, root).key)
        assert verify(dossier, [root.pem]).ok == (name == "Team")


def test_a_signer_whose_certificate_says_ca_by_default_cannot_appoint_a_reviewer(tmp_path):
    author = Party(tmp_path, "Team", ca=True)  # as `openssl req -x509` makes it
    dossier = make_dossier(tmp_path / "out", author.key)
    sign(dossier, "reviewer", Party(tmp_path, "Validation", author).key, "approve", [author.pem])
    (problem,) = verify(dossier, [author.pem]).problems
    assert "the reviewer's certificate ('Validation') is not trusted" in problem


@pytest.mark.parametrize("usages", [["key_cert_sign"], ["key_cert_sign", "crl_sign"]])
def test_a_revocation_list_needs_a_ca_that_may_sign_one(tmp_path, crl, usages):
    root = Party(tmp_path, "Root", ca=True, extension=usage(*usages))
    dossier = make_dossier(tmp_path / "out", Party(tmp_path, "Team", root).key)
    problems = verify(dossier, [root.pem], crls=[crl(root)]).problems
    expected = [] if "crl_sign" in usages else [True]
    assert ["does not allow it to sign the list" in problem for problem in problems] == expected


def test_an_expired_root_vouches_for_nobody(tmp_path):
    root = Party(tmp_path, "Old Root", ca=True, valid=(-9, -1))
    dossier = make_dossier(tmp_path / "out", Party(tmp_path, "Team", root).key)
    (problem,) = verify(dossier, [root.pem]).problems
    assert "expired" in problem


def test_requiring_a_ca_is_not_enough(company):
    (problem,) = verify(company.dossier, [], require={"author": company.issuer.pem}).problems
    assert "another certificate" in problem


@pytest.mark.parametrize("trusted", ["root", "team"])
def test_revocation(company, crl, tmp_path, trusted):
    def check(*lists):
        return verify(company.dossier, [getattr(company, trusted).pem], crls=lists)

    root, issuer, team = company.root, company.issuer, company.team
    clean = check(crl(root), crl(issuer, encoding=Encoding.DER))
    assert (clean.ok, clean.notes) == (True, [])
    assert check(crl(issuer)).notes == [
        "dossier.pdf: revocation was not checked for 'Company Issuing CA'"
    ]
    namesake = Party(tmp_path, "Company Issuing CA", ca=True)
    only_cas = x509.IssuingDistributionPoint(None, None, False, True, None, False, False)
    part = [x509.UniformResourceIdentifier("urn:part:2")]
    other_part = x509.IssuingDistributionPoint(part, None, False, False, None, False, False)
    unknown = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999.1"), b"\5\0")
    for lists, message in [
        ([crl(issuer), crl(issuer, team)], "('Model Risk Team') was revoked on"),
        ([crl(issuer), crl(root, issuer)], "rests on 'Company Issuing CA', which was revoked"),
        ([crl(issuer, until=-1)], "out of date"),
        ([crl(root)], "covered by none"),
        ([crl(namesake)], "covered by none"),
        ([crl(issuer, extension=x509.DeltaCRLIndicator(1))], "covered by none"),
        ([crl(issuer, extension=unknown)], "covered by none"),
        ([crl(issuer, extension=only_cas)], "covered by none"),
        ([crl(issuer, extension=other_part)], "covered by none"),
    ]:
        (problem,) = check(*lists).problems
        assert message in problem
    with pytest.raises(InputError, match="holds no revocation list"):
        check(root.pem)


def test_a_look_alike_does_not_hide_a_revoked_ca(company, crl, tmp_path):
    issuer = company.issuer
    twin = Party(tmp_path, "Company Issuing CA", ca=True, private=issuer.private)
    lists = [crl(issuer), crl(company.root, issuer)]
    (problem,) = verify(company.dossier, [twin.pem, company.root.pem], crls=lists).problems
    assert "which was revoked" in problem


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clock")
    root = Party(folder, "Time Root", ca=True, valid=(-9, 900))
    return SimpleNamespace(root=root, unit=lambda: Authority(folder, root).answer)


@pytest.fixture(scope="module")
def timestamped(company, clock, tmp_path_factory):
    with timestamp_server(clock.unit()) as url:
        return make_dossier(tmp_path_factory.mktemp("timestamped"), company.team.key, url)


def test_a_trusted_timestamp_outlives_the_certificate(company, clock, timestamped, monkeypatch):
    assert "Signature is Valid" in pdfsig(timestamped / "dossier.pdf")
    monkeypatch.setattr(trust, "now", lambda: days(60))
    for signer in (company.root.pem, company.team.pem):
        result = verify(timestamped, [signer], timestamp_trust=[clock.root.pem])
        assert (result.ok, result.signatures[0].timestamped) == (True, True)
        assert verify(timestamped, [signer, clock.root.pem]).ok
        untrusted = verify(timestamped, [signer])
        assert "timestamp does not count" in untrusted.notes[0]
        for failed in (untrusted, verify(company.dossier, [signer, clock.root.pem])):
            assert "expired on" in failed.problems[0]


def test_a_timestamp_does_not_outlive_revocation(company, clock, timestamped, crl):
    lists = [crl(company.issuer, company.team)]
    (problem,) = verify(timestamped, [company.root.pem, clock.root.pem], crls=lists).problems
    assert "was revoked" in problem


def test_trust_for_timestamps_is_no_trust_for_signers(company, clock):
    assert not verify(company.dossier, [clock.root.pem], timestamp_trust=[company.root.pem]).ok


def test_a_change_to_a_chain_or_timestamp_is_noticed(timestamped):
    pdf, chance = (timestamped / "dossier.pdf").read_bytes(), random.Random(2)
    digits = last_hole(pdf)[1:-1]
    changes = [other_digit(pdf, at + chance.randrange(2), chance) for at in digits[::4]]
    assert not accepted_changes(pdf, changes)


def test_an_authority_may_answer_from_several_units(dossier, people, clock):
    trusted = [people["author"].pem, people["reviewer"].pem, clock.root.pem]
    with timestamp_server(clock.unit(), clock.unit(), clock.unit()) as url:
        sign(dossier, "reviewer", people["reviewer"].key, "approve", trusted, timestamp_url=url)
    assert [s.timestamped for s in verify(dossier, trusted).signatures] == [False, True]


def test_a_bad_answer_from_the_authority_is_one_line(company, clock, tmp_path):
    honest = clock.unit()

    def for_other_data(request):
        request["message_imprint"]["hashed_message"] = b"x" * 32
        return honest(request)

    for answerer in (lambda request: b"busy", for_other_data):
        with timestamp_server(answerer) as url, pytest.raises(InputError, match="no usable time"):
            make_dossier(tmp_path, company.team.key, url)


@pytest.mark.skipif(
    not (shutil.which("softhsm2-util") and SOFTHSM.exists()), reason="needs Debian's softhsm2"
)
def test_keys_on_a_token(company, dossier, people, tmp_path, monkeypatch):
    pkcs11 = pytest.importorskip("pkcs11", reason="needs python-pkcs11")
    from pkcs11.util.x509 import decode_x509_certificate

    (tmp_path / "tokens").mkdir()
    (tmp_path / "softhsm.conf").write_text(f"directories.tokendir = {tmp_path}/tokens\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(tmp_path / "softhsm.conf"))

    def softhsm(*arguments):
        subprocess.run(["softhsm2-util", *arguments, "--pin", "1234"], check=True)

    softhsm("--init-token", "--free", "--label", "Sign off", "--so-pin", "5678")
    private = rsa.generate_private_key(65537, 2048)
    parties = {
        "reviewer": Party(tmp_path, "Validation", company.issuer),
        "approver": Party(tmp_path, "Risk Committee", company.issuer, private=private),
    }
    for number, (role, party) in enumerate(parties.items()):
        file = tmp_path / "key"
        file.write_bytes(
            party.private.private_bytes(
                Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        softhsm("--import", file, "--token", "Sign off", "--label", role, "--id", f"0{number}")
    token = pkcs11.lib(str(SOFTHSM)).get_token(token_label="Sign off")
    with token.open(rw=True, user_pin="1234") as session:
        for label, party in {**parties, "ca": company.issuer}.items():
            stored = decode_x509_certificate(party.certificate.public_bytes(Encoding.DER))
            session.create_object(
                stored | {pkcs11.Attribute.LABEL: label, pkcs11.Attribute.TOKEN: True}
            )

    def uri(label, token="Sign%20off", module=SOFTHSM):
        return Path(f"pkcs11:token={token};object={label}?module-path={module}")

    for pin in (None, "0000"):
        with pytest.raises(PasswordError):
            load_key(uri("reviewer"), pin)
    for wrong, message in [
        (uri("reviewer", token="Signoff"), "did you mean 'Sign off'"),
        (uri("nobody"), "nobody"),
        (uri("reviewer", module=tmp_path / "absent.so"), "absent.so"),
        ("pkcs11:token=x", "name a token's key as"),
    ]:
        with pytest.raises(InputError, match=message):
            load_key(wrong, "1234")
    trusted = [people["author"].pem, company.root.pem]
    keys = {role: load_key(uri(role), "1234") for role in parties}
    for role, key in keys.items():
        sign(dossier, role, key, "approve", trusted)
    assert verify(dossier, trusted, require={"approver": parties["approver"].pem}).ok
    assert pdfsig(dossier / "dossier.pdf").count("Signature is Valid") == 3
