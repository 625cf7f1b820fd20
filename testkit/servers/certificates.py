"""A throw-away certificate authority, and one certificate from it for loopback."""

from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from testkit.servers.process import HOST


class Certificates:
    """PEM files. The certificate serves a client as well as a server."""

    def __init__(self, directory):
        directory = Path(directory).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        self.ca = directory / "ca.pem"
        self.certificate = directory / "certificate.pem"
        self.key = directory / "key.pem"
        self.key_and_certificate = directory / "both.pem"

        authority = trustme.CA()
        issued = authority.issue_cert(HOST, "localhost")
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        self.key.write_bytes(_convert_to_pkcs8(issued.private_key_pem.bytes()))
        self.key_and_certificate.write_bytes(self.key.read_bytes() + self.certificate.read_bytes())


def _convert_to_pkcs8(key):
    """Kafka reads no other form of PEM key."""
    return serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
