import os
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from signing_kit import Party, make_dossier

from auditkit.errors import InputError
from auditkit.signing import PasswordError, generate_key, load_key, new_keys, personal_key, verify


def test_a_new_key_is_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        pem = generate_key("Model Risk Team", tmp_path / "team.p12")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "team.p12").stat().st_mode) == 0o600
    key = load_key(tmp_path / "team.p12")
    assert (pem.name, key.name) == ("team.pem", "Model Risk Team")
    certificate = x509.load_pem_x509_certificate(pem.read_bytes())
    assert key.fingerprint == certificate.fingerprint(hashes.SHA256()).hex()


@pytest.mark.parametrize("existing", ["team.p12", "team.pem"])
def test_nothing_is_overwritten_or_left_behind(tmp_path, existing):
    (tmp_path / existing).write_text("precious")
    with pytest.raises(InputError, match=f"{existing} already exists"):
        generate_key("Team", tmp_path / "team.p12")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "precious"}


@pytest.mark.parametrize("name", ["", " ", "two\nlines", "x" * 65, "模" * 22, "Team فريق"])
def test_names_that_cannot_sign_are_refused(tmp_path, name):
    with pytest.raises(InputError, match="name"):
        generate_key(name, tmp_path / "team.p12")
    assert not list(tmp_path.iterdir())


def test_passwords(tmp_path, people):
    path = tmp_path / "team.p12"
    generate_key("Team", path, "sécret")
    assert load_key(path, "sécret").name == "Team"
    with pytest.raises(PasswordError, match="needs a password"):
        load_key(path)
    with pytest.raises(PasswordError, match="wrong password"):
        load_key(path, "guess")
    assert load_key(people["author"].p12, "meant for another key").name == "Model Risk Team"


def test_files_that_are_no_key(tmp_path, people):
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(people["author"].p12.read_bytes()[:200])
    for path, message in {
        tmp_path / "absent": "cannot read the key",
        tmp_path / "empty": "not a PKCS#12 or PEM key",
        tmp_path / "cut": "not a PKCS#12 or PEM key",
        people["author"].pem: "not its certificate",
    }.items():
        with pytest.raises(InputError, match=message):
            load_key(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid": (-9, -1)}, "expired on"),
        ({"valid": (1, 9)}, "not valid before"),
        ({"private": rsa.generate_private_key(65537, 1024)}, "2048 bits"),
        ({"extension": x509.KeyUsage(False, False, True, *[False] * 6)}, "not issued for making"),
    ],
)
def test_unusable_certificates_are_refused_on_loading(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_key(Party(tmp_path, "Team", **options).p12)


def test_pem_keys(tmp_path, people):
    party = Party(tmp_path, "Team", private=rsa.generate_private_key(65537, 2048))
    private = party.private.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"secret"),
    )
    beside, together, mismatched = party.pem.with_suffix(".key"), tmp_path / "a", tmp_path / "b"
    beside.write_bytes(private)
    together.write_bytes(private + party.pem.read_bytes())
    mismatched.write_bytes(private + people["author"].pem.read_bytes())
    assert load_key(beside, "secret").name == "Team"
    assert verify(make_dossier(tmp_path / "out", load_key(together, "secret")), [party.pem]).ok
    for password in (None, "guess"):
        with pytest.raises(PasswordError):
            load_key(beside, password)
    with pytest.raises(InputError, match="no certificate that matches"):
        load_key(mismatched, "secret")


def test_racing_first_runs_share_one_personal_key(tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITKIT_HOME", str(tmp_path / "home"))
    everyone_has_a_draft = Barrier(4)

    def generate_and_wait(*arguments):
        generate_key(*arguments)
        everyone_has_a_draft.wait(timeout=30)

    monkeypatch.setattr(new_keys, "generate_key", generate_and_wait)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: personal_key(), range(4)))
    assert sum(run.created for run in runs) == 1
    assert len({run.key.fingerprint for run in runs}) == 1
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["key"]
    certificate = runs[0].certificate.read_bytes()
    runs[0].certificate.unlink()
    assert personal_key().certificate.read_bytes() == certificate


def test_the_personal_key_takes_its_password_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITKIT_HOME", str(tmp_path))
    monkeypatch.setenv("AUDITKIT_KEY_PASSWORD", "secret")
    assert personal_key().created
    monkeypatch.delenv("AUDITKIT_KEY_PASSWORD")
    with pytest.raises(PasswordError):
        personal_key()
