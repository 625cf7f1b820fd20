"""Drumlin installed as users do: outside the checkout, with only the declared dependencies."""

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from drumlin.models.kernel_cache import CACHE_DIRECTORY_NAME

ROOT = Path(__file__).parents[1]


def _run_uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, cwd=ROOT)


def build_wheel(output_directory):
    """Build through the source distribution, and return the wheel's path."""
    _run_uv("build", "--build-constraints", "constraints.txt", "--out-dir", output_directory)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


class Installation:
    """A new virtual environment in `directory`, with an empty kernel cache. Dependencies come from wheels."""

    def __init__(self, requirement, directory, *install_options):
        self.directory = directory
        self.bin_directory = directory / "venv" / "bin"
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "PYTHONPATH"))
        }
        self.environment["XDG_CACHE_HOME"] = str(directory / "cache")
        _run_uv("venv", "--python", sys.executable, directory / "venv")
        options = ["--constraints", "constraints.txt", "--build-constraints", "constraints.txt"]
        options += ["--only-binary", ":all:", *(["--no-binary", "drumlin"] if "git+" in requirement else [])]
        _run_uv(
            "pip",
            "install",
            *install_options,
            "--python",
            self.bin_directory / "python",
            *options,
            requirement,
        )

    @property
    def package_directory(self):
        return next(self.directory.glob("venv/lib/*/site-packages/drumlin"))

    def run_program(self, program, *arguments):
        process = subprocess.run(
            [self.bin_directory / program, *arguments],
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
        )
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout

    def list_cached_kernels(self):
        """Return the files of the kernels that were compiled after the install."""
        roots = (self.directory / "cache", self.package_directory / "models" / "__pycache__")
        return {path for root in roots for path in root.glob(f"{CACHE_DIRECTORY_NAME}/*/*.kernel")}
