"""Every Python block of the README and the docs runs on its own, as do console blocks. Links resolve."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PYTHON_BLOCK = re.compile(r"^( *)```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
SHELL_BLOCK = re.compile(r"^```sh\n(.*?)^```", re.MULTILINE | re.DOTALL)
CONSOLE_BLOCK = re.compile(r"^```console\n\$ drumlin (.*?)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)")


def find_python_blocks():
    for page in PAGES:
        text = page.read_text()
        for block in PYTHON_BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("code", list(find_python_blocks()))
def test_python_block_runs(code, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr


def test_shell_blocks_on_acting_run_in_order(tmp_path):
    script = "".join(SHELL_BLOCK.findall((ROOT / "docs" / "acting.md").read_text()))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-exo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert result.returncode == 0 and "drumlin name" in result.stderr, result.stderr


def list_words(line):
    return set(re.findall(r"[A-Za-z_.]{2,}", line)) - {"steady", "growing", "shrinking"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param(*block, id=f"{page.name}:{block[0]}")
        for page in PAGES
        for block in CONSOLE_BLOCK.findall(page.read_text())
    ],
)
def test_console_block_shows_what_the_command_prints(drumlin, tmp_path, arguments, expected):
    """Numbers, trends and the order of lines and phrases may differ between machines."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    result = drumlin(*arguments.split())
    printed_lines = list(map(list_words, (result.stdout + result.stderr).splitlines()))
    assert result.exit_code == 0
    for line in expected.splitlines():
        assert any(list_words(line.replace("...", "")) <= words for words in printed_lines), result.stderr


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in LOCAL_LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
