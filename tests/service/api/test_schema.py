"""Requests that Schemathesis generates from the schema cause no server error, and responses match it."""

import subprocess

from tests.service.api.serving import DRUMLIN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests(writable_api, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "payments"\n')
    command = [
        DRUMLIN.with_name("schemathesis"),
        "run",
        f"{writable_api.url}/openapi.json",
        f"--checks={CHECKS}",
        "--max-examples=25",
        "--phases=coverage,fuzzing",
        "--generation-deterministic",
        "--suppress-health-check=all",
        "--request-timeout=120",
        "--exclude-path-regex=/stream$",  # Its response never ends.
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Tested: 18" in result.stdout, result.stdout
