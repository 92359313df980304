import os
import shutil
from datetime import datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from signing_kit import Party, days, make_dossier

from auditkit.signing import statement


@pytest.fixture(scope="module", autouse=True)
def _without_proxies():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        yield


@pytest.fixture
def travel(monkeypatch):
    """Move auditkit's clock to so many days from today."""

    def move(count):
        class Moved(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + timedelta(days=count)

        monkeypatch.setattr(statement, "datetime", Moved)

    return move


@pytest.fixture
def crl(tmp_path):
    def write(issuer, *revoked, day=0, until=1, extension=None, encoding=Encoding.PEM):
        builder = x509.CertificateRevocationListBuilder(
            issuer.subject, days(day - 5), days(day + until)
        )
        for party in revoked:
            entry = x509.RevokedCertificateBuilder(party.certificate.serial_number, days(day))
            builder = builder.add_revoked_certificate(entry.build())
        if extension:
            builder = builder.add_extension(extension, critical=True)
        path = tmp_path / f"{x509.random_serial_number()}.crl"
        path.write_bytes(builder.sign(issuer.private, hashes.SHA256()).public_bytes(encoding))
        return path

    return write


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    names = {"author": "Model Risk Team", "reviewer": "Validation", "approver": "Risk Committee"}
    return {role: Party(folder, name) for role, name in names.items()}


@pytest.fixture(scope="session")
def trust(people):
    return [party.pem for party in people.values()]


@pytest.fixture(scope="session")
def original(tmp_path_factory, people):
    return make_dossier(tmp_path_factory.mktemp("original"), people["author"].key)


@pytest.fixture
def dossier(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dossier")
