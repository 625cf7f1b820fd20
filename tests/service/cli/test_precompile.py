"""The real workload runs before the tests, in `make test`, and in each build of the wheel."""

import subprocess

import pytest

from drumlin.service.cli import precompile


def test_workload_ignores_the_users_options_and_reports_its_failure(monkeypatch):
    environments = []

    def run_failing_command(command, env, **options):
        environments.append(env)
        return subprocess.CompletedProcess(command, 1, "", "the cause")

    monkeypatch.setenv("DRUMLIN_STATE", "production.db")
    monkeypatch.setattr(subprocess, "run", run_failing_command)
    with pytest.raises(SystemExit, match="the cause"):
        precompile.compile_kernels({"NUMBA_CPU_NAME": "generic"})
    assert [("DRUMLIN_STATE" in env, env["NUMBA_CPU_NAME"]) for env in environments] == [
        (False, "generic")
    ] * 2
