"""Which timestamp authorities are accepted, and how they are reached."""

import pytest
from cryptography import x509
from signing_kit import Authority, Party, make_dossier, timestamp_server

from auditkit.errors import InputError
from auditkit.press import Press
from auditkit.signing import timestamps, verify

PURPOSES = x509.ExtendedKeyUsageOID
UNFIT = {
    "no purpose": ({"extension": None}, "not issued for timestamps"),
    "two purposes": (
        {"extension": x509.ExtendedKeyUsage([PURPOSES.TIME_STAMPING, PURPOSES.SERVER_AUTH])},
        "sole and critical",
    ),
    "not critical": ({"critical": False}, "sole and critical"),
    "expired": ({"valid": (-9, -1)}, "expired on"),
    "not yet valid": ({"valid": (5, 900)}, "not valid before"),
}


@pytest.fixture
def root(tmp_path):
    return Party(tmp_path, "Time Root", ca=True, valid=(-9, 900))


@pytest.mark.parametrize(("changes", "message"), UNFIT.values(), ids=UNFIT)
def test_an_unfit_authority_is_refused_when_signing_and_when_verifying(
    tmp_path, root, people, monkeypatch, travel, changes, message
):
    author = people["author"]
    with timestamp_server(Authority(tmp_path, root, **changes).answer) as url:
        with pytest.raises(InputError, match=f"no usable timestamp.*{message}"):
            make_dossier(tmp_path / "refused", author.key, url)
        with pytest.raises(InputError, match=message):  # before the audit, and not after it
            Press({"system": {"name": "Test"}}, author.key, url)
        with monkeypatch.context() as lax:
            for check in ("unfit_for_timestamps", "out_of_date"):
                lax.setattr(timestamps, check, lambda *_: None)
            dossier = make_dossier(tmp_path / "out", author.key, url)
    travel(10)
    result = verify(dossier, [author.pem], timestamp_trust=[root.pem])
    assert (result.ok, result.signatures[0].timestamped) == (True, False)
    assert message in result.notes[0]


def test_the_proxy_variables_are_honoured(tmp_path, root, monkeypatch):
    answer, direct, proxied = Authority(tmp_path, root).answer, [], []
    with (
        timestamp_server(answer, paths=direct) as url,
        timestamp_server(answer, paths=proxied) as proxy,
    ):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        timestamps.Authority(f"{url}/a").sample()
        assert (direct, proxied) == ([], [f"{url}/a"])

        monkeypatch.setenv("HTTPS_PROXY", proxy.replace("//", "//user:secret@"))
        with pytest.raises(InputError, match="403") as refusal:
            timestamps.Authority(url.replace("http", "https")).sample()
        assert proxied[1:] == [url.removeprefix("http://")]
        assert "secret" not in str(refusal.value)

        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        timestamps.Authority(f"{url}/b").sample()
        assert (direct, len(proxied)) == (["/b"], 2)
