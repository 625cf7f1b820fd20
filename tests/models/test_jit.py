import os
import platform
import subprocess
import sys

import pytest

from drumlin.models import kernel_targets
from drumlin.models.kernel_cache import BUNDLE_DIRECTORY_NAME, CACHE_DIRECTORY_NAME, MAX_VERSIONS_PER_MODULE

SOURCES = {
    "__init__": "",
    "unrelated": "",
    "constants": "VALUE = 1",
    "callee": (
        "from drumlin.models.jit import inner_kernel\nfrom .constants import (\n    VALUE,\n)\n"
        "@inner_kernel\ndef get_value():\n    return VALUE"
    ),
    "caller": (
        "from drumlin.models.jit import kernel\nfrom . import callee\n"
        "@kernel\ndef get_result():\n    return callee.get_value()"
    ),
}
SCRIPT = "from example.caller import get_result as f; print(f(), len(f.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    (tmp_path / "example").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "example" / f"{name}.py").write_text(source)
    return tmp_path / "example"


def run_kernel(package, **settings):
    """Return the kernel's result in a new process, and whether it was loaded from the cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")} | settings
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", SCRIPT], cwd=package.parent, env=environment
    )
    result, hit_count = map(int, output.split())
    return result, hit_count > 0


def test_only_a_change_in_a_transitive_import_invalidates_the_cache(package):
    assert run_kernel(package) == (1, False)
    (package / "unrelated.py").write_text("OTHER = 3")
    assert run_kernel(package) == (1, True)
    (package / "constants.py").write_text("VALUE = 2")
    assert run_kernel(package) == (2, False)


def test_an_empty_truncated_or_overwritten_cache_file_is_rebuilt(package):
    run_kernel(package)
    (path,) = package.parent.rglob("*.kernel")
    content = path.read_bytes()
    for damaged in [b"", content[: len(content) // 2], bytes(len(content))]:
        path.write_bytes(damaged)
        assert run_kernel(package) == (1, False)
    assert run_kernel(package) == (1, True)


def test_surplus_and_expired_cache_directories_are_removed(package):
    root = package.parent / "cache" / CACHE_DIRECTORY_NAME
    for name in ["example.removed-0", "example.other-0", *(f"example.caller-{index}" for index in range(9))]:
        (root / name).mkdir(parents=True)
    os.utime(root / "example.removed-0", (0, 0))
    run_kernel(package)
    assert len(list(root.glob("example.caller-*"))) == MAX_VERSIONS_PER_MODULE
    assert (root / "example.other-0").exists()
    assert not (root / "example.removed-0").exists()
    assert run_kernel(package) == (1, True)


def test_a_bundle_loads_at_another_path_without_a_writable_cache_until_its_source_changes(package):
    target = kernel_targets.list_supported_targets()[-1]
    assert run_kernel(package, NUMBA_CPU_NAME=target, NUMBA_CPU_FEATURES="") == (1, False)
    (package.parent / "cache" / CACHE_DIRECTORY_NAME).rename(package / BUNDLE_DIRECTORY_NAME)
    (package.parent / "site-packages").mkdir()
    installed = package.rename(package.parent / "site-packages" / package.name)
    assert run_kernel(installed, NUMBA_CACHE_DIR=os.devnull) == (1, True)
    (installed / "constants.py").write_text("VALUE = 2")
    assert run_kernel(installed, NUMBA_CACHE_DIR=os.devnull) == (2, False)


@pytest.mark.parametrize(
    ("has_avx2", "expected"), [(True, ["x86-64-v3", "x86-64-v2"]), (False, ["x86-64-v2"])]
)
def test_a_cpu_gets_only_the_targets_that_it_supports(monkeypatch, has_avx2, expected):
    features = dict.fromkeys(kernel_targets.X86_TARGETS["x86-64-v3"], True) | {"avx2": has_avx2}
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(kernel_targets.binding, "get_host_cpu_features", lambda: features)
    assert kernel_targets.list_supported_targets.__wrapped__() == expected
