"""Install Drumlin as users do, outside the checkout, and run its main job.

The wheel is installed without the extras, and the last commit's git URL with all of them.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import fastavro
import httpx

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from drumlin.models.kernel_cache import BUNDLE_DIRECTORY_NAME  # noqa: E402
from testkit.installation import Installation, build_wheel  # noqa: E402
from testkit.servers import find_free_port  # noqa: E402
from tests.service.api.serving import wait_until  # noqa: E402

CENTERS = [(0, 0), (10, 0), (0, 10)]
EVENT_COUNT = 3000
AVRO_SCHEMA = {
    "type": "record",
    "name": "Point",
    "fields": [{"name": name, "type": "double"} for name in "xy"],
}
SMALLEST_JOB = "from drumlin.models import ART1; ART1().learn_one({'x': 1})"


def write_inputs(directory):
    generator = random.Random(0)
    centers = generator.choices(CENTERS, k=EVENT_COUNT)
    points = [(generator.gauss(x, 0.5), generator.gauss(y, 0.5)) for x, y in centers]
    (directory / "events.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in points))
    with (directory / "events.avro").open("wb") as file:
        fastavro.writer(file, AVRO_SCHEMA, ({"x": x, "y": y} for x, y in points))


def check_main_job(installation, source, state):
    write_inputs(installation.directory)
    labels = installation.run_program("drumlin", "run", source, "--state", state, "--assignments", "-")
    assert sum("offset" in json.loads(line) for line in labels.splitlines()) == EVENT_COUNT
    stored = json.loads(installation.run_program("drumlin", "clusters", "--state", state, "--json"))
    assert len(stored["clusters"]) == len(CENTERS), stored


def check_dashboard(installation, state):
    address = f"127.0.0.1:{find_free_port()}"
    command = [installation.bin_directory / "drumlin", "serve", "--state", state, "--http", address]
    with subprocess.Popen(command, cwd=installation.directory) as server:
        try:
            wait_until(lambda: httpx.get(f"http://{address}/healthz", trust_env=False))
            for path in ["/", "/static/main.js", "/v1/models", "/metrics"]:
                httpx.get(f"http://{address}{path}", trust_env=False).raise_for_status()
        finally:
            server.terminate()


def check_read_only_without_bundle(installation):
    """Kernels are cached in the user's cache directory, and still run if no directory is writable."""
    shutil.rmtree(installation.package_directory / BUNDLE_DIRECTORY_NAME)
    package_cache = installation.package_directory / "models" / "__pycache__"
    shutil.rmtree(package_cache, ignore_errors=True)  # Absent if Python writes no bytecode.
    package_cache.touch()  # Root ignores permissions, but cannot create a directory here.
    installation.run_program("python", "-c", SMALLEST_JOB)
    assert installation.list_cached_kernels(), "no kernel was cached"
    installation.environment["XDG_CACHE_HOME"] = os.devnull
    installation.run_program("python", "-c", SMALLEST_JOB)


def check_wheel(directory):
    installation = Installation(str(build_wheel(directory / "dist")), directory)
    check_main_job(installation, "events.csv", "first.db")
    compiled = installation.list_cached_kernels()
    assert not compiled, f"service/cli/precompile.py does not reach {compiled}"
    check_dashboard(installation, "first.db")
    check_read_only_without_bundle(installation)


def check_git_url(directory):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installation = Installation(f"drumlin[{','.join(extras)}] @ git+{ROOT.as_uri()}", directory)
    check_main_job(installation, "events.avro", "first.db")
    installation.run_program("drumlin", "tendency", "events.csv", "--plot", "curve.png")


def main():
    for check in (check_wheel, check_git_url):
        with tempfile.TemporaryDirectory() as directory:
            check(Path(directory))
    print("The wheel and the git URL install and run", flush=True)


if __name__ == "__main__":
    main()
