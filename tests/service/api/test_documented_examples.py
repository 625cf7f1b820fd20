"""The commands in docs/api.md run, in order, against a real server."""

import re
import subprocess
from pathlib import Path

from testkit.servers import find_program
from tests.service.api.serving import TIMEOUT_SECONDS

PAGE = Path(__file__).parents[3] / "docs/api.md"


def test_curl_examples_succeed(writable_api):
    curl = find_program("curl", hint="apt-get install curl")
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    commands = [line for block in blocks for line in block.replace("\\\n", "").splitlines()]
    assert len(commands) > 5
    for command in commands:
        command = command.replace("curl", f"{curl} --fail-with-body --silent --noproxy '*'", 1)
        command = command.replace("127.0.0.1:8080", writable_api.url).replace("/demo/", "/payments/")
        result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == 0, f"{command}\n{result.stdout}"
