import sys
from types import SimpleNamespace

import pytest
import typer
from signing_kit import MODEL, days, make_dossier, write_files
from typer.testing import CliRunner

from auditkit.cli import signatures
from auditkit.errors import InputError
from auditkit.signing import PasswordError, generate_key, load_key

app = typer.Typer()
for command in (signatures.keygen, signatures.sign, signatures.verify):
    app.command()(command)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_keygen_says_when_it_does_not_encrypt(tmp_path, monkeypatch):
    assert "not encrypted" in run("keygen", "--name", "Team", "--out", tmp_path / "a.p12").output
    monkeypatch.setenv("AUDITKIT_KEY_PASSWORD", "secret")
    output = run("keygen", "--name", "Team", "--out", tmp_path / "b.p12").output
    assert "not encrypted" not in output
    assert signatures.open_key(tmp_path / "b.p12").fingerprint in output
    with pytest.raises(PasswordError):
        load_key(tmp_path / "b.p12")


def test_a_password_is_asked_for_only_on_a_terminal(tmp_path, monkeypatch):
    generate_key("Team", tmp_path / "a.p12", "secret")
    monkeypatch.setattr(typer, "prompt", lambda *_, **__: "secret")
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: False))
    with pytest.raises(PasswordError, match="AUDITKIT_KEY_PASSWORD"):
        signatures.open_key(tmp_path / "a.p12")
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True))
    assert signatures.open_key(tmp_path / "a.p12").name == "Team"


def test_from_sign_off_to_the_gate(dossier, people, trust, tmp_path):
    trusted = [f"--trust={path}" for path in trust]
    model = write_files(tmp_path / "model", MODEL) / "net.safetensors"
    gate = ["verify", dossier, *trusted, "--model", model]
    gate += ["--require", f"approver={people['approver'].pem}"]
    until = days(7).date()
    for role in ("reviewer", "approver"):
        assert run(*gate).exit_code == 1
        options = ["--role", role, "--key", people[role].p12, "--valid-until", until]
        assert run("sign", dossier, "--decision", "approve", *options, *trusted).exit_code == 0
    assert "May ship: not checked" in run("verify", dossier, *trusted).output
    result = run(*gate)
    assert (result.exit_code, "May ship: yes" in result.output) == (0, True)
    for line in ("Verdict:  pass", "produced, not approved", f"Approver: approved until {until}"):
        assert line in result.output


def test_signing_an_untrusted_dossier_exits_1(dossier, people):
    reviewer = people["reviewer"]
    options = ["--role=reviewer", "--decision=approve", "--key", reviewer.p12]
    result = run("sign", dossier, *options, "--trust", reviewer.pem)
    assert result.exit_code == 1
    assert "is not trusted" in result.output


def test_signing_without_pango_names_the_command(dossier, people, tmp_path, monkeypatch):
    (tmp_path / "weasyprint.py").write_text("raise OSError('cannot load library libpango')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "weasyprint")
    options = ["--role=reviewer", "--decision=approve", "--key", people["reviewer"].p12]
    with pytest.raises(InputError, match="apt-get install libpango"):
        run("sign", dossier, *options, "--trust", people["author"].pem)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--trust"),
        (["--require", "approver"], "ROLE=C.pem"),
        (["--require", "approver=a", "--require", "approver=b"], "twice"),
    ],
)
def test_bad_options(dossier, options, message):
    with pytest.raises(InputError, match=message):
        run("verify", dossier, *options)


def test_a_dossiers_text_stays_text(tmp_path, people):
    text = "[red]x[red]\x1b[2J\nVerified"
    dossier = make_dossier(tmp_path, people["author"].key, system=text)
    shown = r"[red]x[red]\x1b[2J\nVerified"
    assert shown in run("verify", dossier, "--trust", people["author"].pem).output
    (dossier / text).touch()
    result = run("verify", dossier, "--trust", people["author"].pem)
    assert (result.exit_code, result.output.splitlines()[1]) == (
        1,
        f"  {shown}: added after signing",
    )
