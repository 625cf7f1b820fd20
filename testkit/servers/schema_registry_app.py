"""The process of `SchemaRegistry`: the routes that Confluent's serializers and deserializers use.

Responses follow Confluent's API reference. Compatibility between versions is not checked.
"""

import base64
import json
import ssl
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

VERSIONS_FILE, FAILURE_FILE = Path("versions.jsonl"), Path("failure.json")
CONTENT_KEYS = ("schema", "schemaType", "references", "ruleSet")
SCHEMA_NOT_FOUND = 404, {"error_code": 40403, "message": "Schema not found"}
SUBJECT_NOT_FOUND = 404, {"error_code": 40401, "message": "Subject not found"}

config = json.loads(sys.argv[1])
lock = threading.Lock()
VERSIONS_FILE.touch()
versions = list(map(json.loads, VERSIONS_FILE.read_text().splitlines()))


def get_content(body):
    """As in the real registry, the default type and empty references are omitted."""
    return {key: body[key] for key in CONTENT_KEYS if body.get(key) and body[key] != "AVRO"}


def find_versions(**expected):
    return [item for item in versions if all(str(item[key]) == value for key, value in expected.items())]


def find_content(candidates, body):
    return next((item for item in candidates if get_content(item) == get_content(body)), None)


def register_version(subject, body):
    previous = find_versions(subject=subject)
    if existing := find_content(previous, body):
        return existing
    identical = find_content(versions, body) or {"id": len(versions) + 1, "guid": str(uuid.uuid4())}
    version = get_content(body) | {"id": identical["id"], "guid": identical["guid"]}
    version |= {"subject": subject, "version": len(previous) + 1}
    with VERSIONS_FILE.open("a") as file:
        file.write(json.dumps(version) + "\n")
    versions.append(version)
    return version


def render_last(matches, query, not_found):
    if not matches:
        return not_found
    version = matches[-1]
    if version.get("schemaType") == "PROTOBUF" and query.get("format") != "serialized":
        version = version | {"schema": 'syntax = "proto3";'}  # The real registry returns .proto text.
    return 200, version


def route_request(method, segments, query, body):
    match method, segments:
        case "GET", ["schemas", "types"]:
            return 200, ["JSON", "PROTOBUF", "AVRO"]
        case "GET", ["schemas", "ids", schema_id]:
            return render_last(find_versions(id=schema_id), query, SCHEMA_NOT_FOUND)
        case "GET", ["schemas", "guids", guid]:
            return render_last(find_versions(guid=guid), query, SCHEMA_NOT_FOUND)
        case "GET", ["subjects", subject, "versions", "latest" | "-1"]:
            return render_last(find_versions(subject=subject), query, SUBJECT_NOT_FOUND)
        case "GET", ["subjects", subject, "versions", version]:
            return render_last(find_versions(subject=subject, version=version), query, SUBJECT_NOT_FOUND)
        case "POST", ["subjects", subject, "versions"]:
            return 200, register_version(subject, body)
        case "POST", ["subjects", subject]:
            version = find_content(find_versions(subject=subject), body)
            return (200, version) if version else SCHEMA_NOT_FOUND
    return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        token = base64.b64encode(":".join(config["credentials"] or ()).encode()).decode()
        if FAILURE_FILE.exists() and (status := json.loads(FAILURE_FILE.read_text())):
            response = {"error_code": status, "message": "Injected failure"}
        elif token and self.headers.get("Authorization") != f"Basic {token}":
            status, response = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            segments = list(map(unquote, url.path.strip("/").split("/")))
            with lock:
                status, response = route_request(
                    self.command, segments, dict(parse_qsl(url.query)), json.loads(body or "{}")
                )
        content = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = handle_request


server = ThreadingHTTPServer((config["host"], config["port"]), RequestHandler)
if config.get("certificate"):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=config["client_ca"])
    context.load_cert_chain(config["certificate"])
    context.verify_mode = ssl.CERT_REQUIRED if config["client_ca"] else ssl.CERT_NONE
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
