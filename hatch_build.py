"""Compiles the kernels into the wheel, so that a first run compiles nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelBuildHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":  # Its sources change, so it compiles on first use.
            return
        self._staging_directory = TemporaryDirectory()
        root = Path(self._staging_directory.name)
        for file in self.build_config.builder.recurse_included_files():
            (root / file.distribution_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.path, root / file.distribution_path)
        python_path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
        subprocess.run(
            [sys.executable, "-m", "drumlin.service.cli.precompile", "--bundle", "best"],
            env=os.environ | {"PYTHONPATH": python_path},
            check=True,
        )
        build_data["force_include"][str(root / "drumlin" / "_kernels")] = "drumlin/_kernels"

    def finalize(self, version, build_data, artifact_path):
        if version != "editable":
            self._staging_directory.cleanup()
