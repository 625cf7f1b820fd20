"""docker-compose.yml is valid, and Drumlin's own commands in it work outside containers."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from testkit.servers import find_free_port, find_program
from tests.service.api.serving import wait_until

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def services():
    compose = find_program(
        "docker-compose", hint="micromamba create -p .cache/tools -c conda-forge docker-compose"
    )
    resolved = subprocess.check_output([compose, "config", "--format", "json"], cwd=ROOT)
    return json.loads(resolved)["services"]


def test_ports_are_loopback_only_and_services_have_health_checks(services):
    published = {name: service for name, service in services.items() if "ports" in service}
    assert published.keys() == {"kafka", "redis", "drumlin"}
    for service in published.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert service["healthcheck"]["test"]


async def test_compose_commands_cluster_producer_stream(services, start_redis, kafka, tmp_path):
    options = services["redis"]["command"][1:]
    redis = start_redis(
        config={name[2:]: value for name, value in zip(options[::2], options[1::2], strict=True)}
    )
    assert redis.create_client().info()["aof_enabled"]
    for topic in ("events", "assignments", "reports"):
        await kafka.create_topic(topic, partitions=6)
    address = f"127.0.0.1:{find_free_port()}"
    local_replacements = {
        "kafka:19092": kafka.bootstrap,
        "redis://redis:6379/0": redis.url,
        "0.0.0.0:8080": address,
        "127.0.0.1:8080": address,
        "/opt/drumlin": str(ROOT),
        "$$": "$",
    }

    def localize_command(arguments):
        for container_value, replacement in local_replacements.items():
            arguments = [argument.replace(container_value, replacement) for argument in arguments]
        return arguments

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process_options = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "DRUMLIN_TOKEN": ""}}
    assert services["producer"]["entrypoint"][1].endswith("produce_demo.py")
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(httpx.Client(base_url=f"http://{address}", trust_env=False))
        for name in ("drumlin", "producer"):
            command = localize_command(services[name]["entrypoint"] + services[name]["command"])
            stack.callback(stack.enter_context(subprocess.Popen(command, **process_options)).kill)
        assert wait_until(lambda: client.get("/v1/models")).status_code == 401
        client.headers["Authorization"] = f"Bearer {(tmp_path / 'token').read_text().strip()}"
        wait_until(lambda: client.get("/v1/models/payments/clusters").json().get("n_clusters", 0) >= 3)
        subprocess.run(
            localize_command(services["drumlin"]["healthcheck"]["test"][1:]), check=True, **process_options
        )
    for topic in ("events", "assignments", "reports"):
        await kafka.delete_topic(topic)
