"""What each command imports."""

import subprocess
import sys


def test_help_imports_no_heavy_module():
    script = "import sys, drumlin.service.cli.app as a; a.run_command(['run', '-h']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "numba", "rich", "asyncio", "redis", "aiokafka"} & set(loaded)


def test_read_only_commands_do_not_import_numba():
    script = "import sys, drumlin.service.cli.commands.clusters; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
