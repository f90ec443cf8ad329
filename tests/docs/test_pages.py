"""The README and the docs, run as a reader would: a page's blocks in order, in a folder with the examples.

A block with `title="NAME"` is saved under that name, and one marked `no-run` is passed over. A command that
should fail ends in a comment such as `# exit status 1`. A page that runs a program which the README does
not ask for is skipped from there on where that program is missing, or fails in CI.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import needs

ROOT = Path(__file__).parents[2]
PAGES = [
    page for kind in ("*.md", "docs/**/*.md", "examples/*/README.md") for page in sorted(ROOT.glob(kind))
]
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OPTIONAL = re.compile(
    r"(?:^|[|&;] |CC=)(dot|node|lua[\w.]*|rustc|clang|gcc|g\+\+|mcs|mono|godot[\w-]*|javac?|go|git|jq)(?= )",
    re.MULTILINE,
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def checked(script):
    """The script, with each stated exit status as a test."""
    return re.sub(r"(?m)^(.*\S)\s+# exit status (\d).*$", r"\1 && got=0 || got=$?; test $got = \2", script)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", FENCE.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_commands_work(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, remarks, text in FENCE.findall(page.read_text("utf-8")):
        if title := re.search(r'title="(.+?)"', remarks):
            (tmp_path / title[1]).write_text(text, "utf-8")
        elif language in ("sh", "python") and "no-run" not in remarks:
            if "DPIC_ZOO" in text:
                monkeypatch.setenv("DPIC_ZOO", str(needs.zoo()))
            for program in OPTIONAL.findall(text) if language == "sh" else ():
                needs.program(program)
            shell = [needs.program("bash"), "-e", "-o", "pipefail", "-c", checked(text)]
            command = shell if language == "sh" else [sys.executable, "-c", text]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
            assert done.returncode == 0, f"{text}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(("script", "passes"), [("false", True), ("true", False), ("(exit 2)", False)])
def test_a_stated_exit_status_is_checked(script, passes):
    done = subprocess.run([needs.program("bash"), "-e", "-c", checked(f"{script}  # exit status 1\ntrue")])
    assert (done.returncode == 0) is passes
