"""A stand-in for a Confluent-compatible schema registry, since no real one installs from a package."""

import json
import socket
import ssl
import sys
from pathlib import Path
from urllib.parse import quote

import httpx

from testkit.servers.process import HOST, Server

SCRIPT = Path(__file__).with_name("schema_registry_app.py")


class SchemaRegistry(Server):
    """Schemas survive a restart. An outage is `kill()`, `pause()` or `fail_with(503)`."""

    def __init__(self, directory, *, credentials=None, tls=None, requires_certificate=False, port=None):
        """`credentials` is a user name and a password, for basic authentication."""
        super().__init__(directory, port)
        self.credentials = credentials
        self.tls = tls
        self._config = {"host": HOST, "port": self.port, "credentials": credentials}
        if tls:
            self._config |= {
                "certificate": str(tls.key_and_certificate),
                "client_ca": str(tls.ca) if requires_certificate else None,
            }

    @property
    def base_url(self):
        return f"{'https' if self.tls else 'http'}://{HOST}:{self.port}"

    @property
    def url(self):
        """The value of `--schema-registry`, with the credentials."""
        user_info = ":".join(quote(part, safe="") for part in self.credentials or ())
        return self.base_url.replace("://", f"://{user_info}@") if user_info else self.base_url

    def build_command(self):
        return [sys.executable, "-I", SCRIPT, json.dumps(self._config)]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def fail_with(self, status):
        """Answer every request with the HTTP `status`, or normally again if it is None."""
        (self.directory / "failure.tmp").write_text(json.dumps(status))
        (self.directory / "failure.tmp").replace(self.directory / "failure.json")

    def register_schema(self, subject, schema, schema_type="AVRO", references=()):
        """Register `schema`, a dict or its text. Return the header that precedes its messages."""
        body = {
            "schema": schema if isinstance(schema, str) else json.dumps(schema),
            "schemaType": schema_type,
            "references": list(references),
        }
        url = f"{self.url}/subjects/{quote(subject, safe='')}/versions"
        response = httpx.post(url, json=body, verify=self._create_client_context())
        return b"\0" + response.raise_for_status().json()["id"].to_bytes(4)

    def _create_client_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.tls:
            context.load_verify_locations(self.tls.ca)
            context.load_cert_chain(self.tls.key_and_certificate)
        return context
