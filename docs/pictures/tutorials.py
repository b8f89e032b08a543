"""Runs each tutorial in a temporary folder, and keeps the pictures that its page shows."""

import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib

from benchmarks.plot import STYLE
from tests.helpers.snippets import blocks_of, commands_of, tutorial_pictures_of
from tests.helpers.support import ROOT

# RDKit names every path, and repeats these defaults on each. They are half of its files' size.
_REDUNDANT = re.compile(
    r"class='[^']*' |;(?:fill|stroke)-opacity:1(?![.\d])|;stroke-line(?:cap:butt|join:miter)"
)


def save_all():
    matplotlib.use("svg")
    matplotlib.rcParams.update(STYLE)
    for page in sorted(ROOT.glob("docs/tutorials/*.md")):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            shutil.copytree(ROOT / "examples", "examples")
            _run(page)
            for picture in tutorial_pictures_of(page):
                picture.write_text(_compact(Path(picture.name).read_text("utf-8")), "utf-8")


def _run(page):
    namespace = {}
    for block in blocks_of(page):
        if block.language == "python":
            block.run(namespace)
        elif block.language == "sh":
            for words, _ in commands_of(block):
                subprocess.run([sys.executable, "-m", *words], check=True)


def _compact(svg):
    """Also drops the date, so that an unchanged picture is an unchanged file."""
    svg = re.sub(r"(?s)<metadata>.*?</metadata>", "", svg)
    return re.sub(r"(?m)^\s+| +$", "", _REDUNDANT.sub("", svg))
