"""A throwaway certificate authority, and its certificates as PEM files and as stores that Java made."""

import dataclasses
import datetime
import ipaddress
import shutil
import subprocess
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

from tests.support.machine import unavailable

STORE_PASSWORD = "store-secret"


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey
    cert_file: Path
    key_file: Path

    def key_pem(self, password=None, layout=PrivateFormat.PKCS8):
        return self.key.private_bytes(Encoding.PEM, layout, _encryption(password)).decode()

    def keystore(self, password=STORE_PASSWORD):
        path = self.cert_file.with_suffix(".p12")
        data = pkcs12.serialize_key_and_certificates(
            b"own", self.key, self.certificate, None, _encryption(password)
        )
        path.write_bytes(data)
        return path


class Authority:
    """Writes into `folder`. `ca_file` is its certificate, with no key usage, as by `openssl req -x509`."""

    def __init__(self, folder, name="authority"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(name)
        self.certificate = self._sign(self._name, self._key, [x509.BasicConstraints(True, None)])
        self.ca_file = self.folder / f"{name}.pem"
        self.ca_file.write_bytes(self.certificate.public_bytes(Encoding.PEM))

    def issue(self, name, hosts=("127.0.0.1",), expired=False):
        """A certificate for `CN=<name>` that serves a client, or a server at `hosts`."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [
            x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts
        ]
        identity = Identity(
            certificate=self._sign(_name(name), key, [x509.SubjectAlternativeName(names)], expired),
            key=key,
            cert_file=self.folder / f"{name}.crt",
            key_file=self.folder / f"{name}.key",
        )
        identity.cert_file.write_bytes(identity.certificate.public_bytes(Encoding.PEM))
        identity.key_file.write_text(identity.key_pem())
        return identity

    def java_truststore(self, kind="PKCS12"):
        path = self.ca_file.with_suffix(f".trust.{kind.lower()}")
        if not path.exists():
            where = ["-keystore", path, "-storetype", kind, "-storepass", STORE_PASSWORD]
            keytool("-importcert", "-noprompt", "-alias", "authority", "-file", self.ca_file, *where)
        return path

    def _sign(self, subject, key, extensions, expired=False):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - 2 * day,
            not_valid_after=now - day if expired else now + 7 * day,
        )
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in [*extensions, *identifiers]:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256())


def java_keystore(identity, kind="PKCS12", key_password=STORE_PASSWORD):
    path = identity.cert_file.with_suffix(f".java.{kind.lower()}")
    source = ["-srckeystore", identity.keystore(), "-srcstorepass", STORE_PASSWORD]
    target = ["-destkeystore", path, "-deststoretype", kind, "-deststorepass", STORE_PASSWORD]
    keytool(
        "-importkeystore", "-noprompt", *source, "-srcalias", "own", *target, "-destkeypass", key_password
    )
    return path


def keytool(*args):
    program = shutil.which("keytool") or unavailable("keytool", "install a JDK 17 or later")
    command = [program, "-J-XX:TieredStopAtLevel=1", *map(str, args)]
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)


def _name(common_name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _encryption(password):
    return (
        serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
    )
