"""Small real dossiers, and a company's certificates, for the signing tests."""

import hashlib
import json
import re
import subprocess
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle
from threading import Thread

from asn1crypto import tsp
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12
from pyhanko.sign.signers import SimpleSigner
from pyhanko.sign.timestamps import DummyTimeStamper
from weasyprint import HTML, Attachment

from auditkit.evidence.listing import list_files
from auditkit.evidence.manifest import Manifest, ModelIdentity
from auditkit.signing import ROLES, FieldBox, load_key, sign_as_author, statement
from auditkit.signing.signed_pdf import NotIntact, read_signed_pdf

FIELDS = {
    role: FieldBox(1, (57, 600 - 130 * n, 537, 695 - 130 * n)) for n, role in enumerate(ROLES)
}
FILES = {
    "dossier.html": b"<p>Loan screening</p>",
    "evidence/performance.json": b'{"method": "performance"}',
    "evidence/influence/suspicion.npy": b"\x93NUMPY",
    "annex/cases.json": b'{"train:1": {}}',
    "annex/pictures/1.png": b"\x89PNG",
}
MODEL = {"net.safetensors": b"weights", "net.py": b"code"}
TIME_STAMPING = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.TIME_STAMPING])


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def unsigned_pdf(manifest):
    page = "<title>Dossier</title><p>Loan screening<p style='break-before: page'>Sign-off"
    attachments = [Attachment(string=manifest, name="manifest.json", relationship="Data")]
    return HTML(string=page).write_pdf(
        pdf_variant="pdf/a-3b", attachments=attachments if manifest else []
    )


def make_dossier(folder, key, timestamp_url=None, **changes):
    write_files(folder, FILES)
    model = ModelIdentity(
        description="A network",
        digest=None,
        files={name: hashlib.sha256(data).hexdigest() for name, data in MODEL.items()},
        weights=["net.safetensors"],
    )
    manifest = Manifest(
        verdict="pass",
        system="Loan screening",
        created=datetime.now(UTC),
        model=model,
        data={},
        files=list_files(folder),
    )
    text = json.dumps(manifest.model_dump(mode="json") | changes).encode()
    (folder / "manifest.json").write_bytes(text)
    signed = sign_as_author(unsigned_pdf(text), FIELDS, key, timestamp_url)
    (folder / "dossier.pdf").write_bytes(signed)
    return folder


def days(count):
    return datetime.now(UTC) + timedelta(days=count)


class Party:
    """A key and its certificate, written as `.p12` and `.pem`."""

    def __init__(
        self,
        folder,
        name,
        issuer=None,
        *,
        ca=False,
        valid=(-1, 30),
        private=None,
        extension=None,
        critical=True,
        depth=None,
    ):
        self.private = private or ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.chain = [issuer.certificate, *issuer.chain] if issuer else []
        issuer = issuer or self
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            issuer.subject, self.subject, self.private.public_key(), serial, *map(days, valid)
        ).add_extension(x509.BasicConstraints(ca, depth), critical=True)
        if extension:
            builder = builder.add_extension(extension, critical=critical)
        self.certificate = builder.sign(issuer.private, hashes.SHA256())
        self.pem, self.p12 = folder / f"{serial}.pem", folder / f"{serial}.p12"
        self.pem.write_bytes(self.certificate.public_bytes(Encoding.PEM))
        self.p12.write_bytes(
            pkcs12.serialize_key_and_certificates(
                None, self.private, self.certificate, self.chain, serialization.NoEncryption()
            )
        )

    @property
    def key(self):
        return load_key(self.p12)


def usage(*allowed):
    names = "digital_signature content_commitment key_encipherment data_encipherment key_agreement"
    names += " key_cert_sign crl_sign encipher_only decipher_only"
    return x509.KeyUsage(**{name: name in allowed for name in names.split()})


@cache
def _rsa_key():
    return rsa.generate_private_key(65537, 2048)


class Authority(Party):
    """A timestamp authority, which keeps auditkit's own clock."""

    def __init__(self, folder, root, name="Clock", **changes):
        settings = {"valid": (-9, 900), "extension": TIME_STAMPING} | changes
        super().__init__(folder, name, root, private=_rsa_key(), **settings)
        signer = SimpleSigner.load_pkcs12(self.p12)
        self.stamper = DummyTimeStamper(
            signer.signing_cert, signer.signing_key, signer.cert_registry
        )

    def answer(self, request):
        self.stamper.fixed_dt = statement.now()
        return self.stamper.request_tsa_response(request).dump()


@contextmanager
def timestamp_server(*answerers, paths=None):
    """Serve on loopback, taking the answerers in turn. `paths` collects what was asked for."""
    turns = cycle(answerers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if paths is not None:
                paths.append(self.path)
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = next(turns)(tsp.TimeStampReq.load(body))
            self.send_response(200)
            self.send_header("Content-Type", "application/timestamp-reply")
            self.end_headers()
            self.wfile.write(answer)

        def do_CONNECT(self):
            paths.append(self.path)
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def last_hole(pdf):
    """Where the last signature's own bytes lie."""
    start, end = re.findall(rb"/ByteRange \[0 (\d+) (\d+)", pdf)[-1]
    return range(int(start), int(end))


def changed(data, position, value):
    return data[:position] + bytes([value]) + data[position + 1 :]


def accepted_changes(pdf, changes):
    """Which of these (position, byte) changes get past steps 1 to 3. Any other error escapes."""
    read_signed_pdf(pdf)
    accepted = []
    for position, value in changes:
        with suppress(NotIntact):
            read_signed_pdf(changed(pdf, position, value))
            accepted.append((position, value))
    return accepted


def other_digit(pdf, position, chance):
    """Another hex digit, so that the change reaches the envelope and not just the PDF parser."""
    return position, chance.choice(b"0123456789ABCDEF".replace(pdf[position : position + 1], b""))


def pdfsig(path):
    return subprocess.run(["pdfsig", path], capture_output=True, text=True, check=True).stdout


def page_text(path):
    command = ["pdftotext", "-f", "2", path, "-"]
    return " ".join(subprocess.check_output(command, text=True).split())
