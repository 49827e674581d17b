"""The manual's examples run, its links lead somewhere, and it names every option."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fwl_cli.cli.app import COMMANDS, fwl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# Lines that set the project up, or need a program that may be absent.
SKIPPED = ("pip ", "git ", "make ", "cd ", *(f"{name} " for name in ("jq", "duckdb") if not shutil.which(name)))


def lines_without_timings(text):
    lines = (re.sub(r" +([\d.]+ m?s|time)$|\(relative difference .*?\)", "", line) for line in text.splitlines())
    return [line for line in lines if line and "─" not in line and not re.search(r"\d m?s\b", line)]


@each_page
def test_examples_run_and_print_what_the_page_shows(page, tmp_path):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for script, shown in re.findall(r"```sh\n(.*?)```\s*(?:```text\n(.*?)```)?", page.read_text("utf-8"), re.DOTALL):
        commands = "\n".join(line for line in script.splitlines() if not line.startswith(SKIPPED))
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", commands], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, (commands, done.stderr)
        if shown:
            assert lines_without_timings(done.stdout) == lines_without_timings(shown)


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_and_option_is_documented():
    manual = "\n".join(page.read_text("utf-8") for page in PAGES)
    for name in COMMANDS:
        command = fwl.get_command(None, name)
        assert f"fwl {name}" in manual
        for options in (param.opts for param in command.params if param.opts[0].startswith("-")):
            assert any(re.search(rf"{option}\b", manual) for option in options), (name, options)
