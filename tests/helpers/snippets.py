"""Reads the code blocks, the commands and the pictures of the README and the manual."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from tests.helpers.support import ROOT

# The adapters' pages need their packages, so tests/integrations runs those.
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    if page.parent.name != "switching" or page.name == "index.md"
}
_FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    title: str
    text: str

    @property
    def needs_gpu(self):
        return "Needs a GPU" in self.title

    @property
    def is_output(self):
        """Whether this is the text that the Python block before it prints."""
        return self.language == "text" and "Output" in self.title

    def run(self, namespace):
        """The code is padded with blank lines, so that a traceback names the line of the page."""
        exec(compile("\n" * self.line + self.text, self.page, "exec"), namespace)


def blocks_of(page):
    text = page.read_text("utf-8")
    for fence in _FENCE.finditer(text):
        indent, language, title, body = fence.groups()
        line, body = text.count("\n", 0, fence.start(4)), re.sub(f"(?m)^{indent}", "", body)
        yield Block(page, line, language, title, body)


def commands_of(block):
    """Yields the words of each command, and the output that the page shows for it."""
    text = block.text.replace("\\\n", " ")
    pattern = r"^\$ (.*)\n((?:(?!\$ ).*\n)*)" if block.language == "console" else r"^(.*)\n()"
    for line, shown in re.findall(pattern, text, re.MULTILINE):
        if words := shlex.split(line, comments=True):
            yield words, shown


def tutorial_pictures_of(page):
    """The files that the page shows, and that its own code must save under the same names."""
    names = re.findall(r"\]\(\.\./images/tutorials/([\w.-]+)\)", page.read_text("utf-8"))
    return [ROOT / "docs/images/tutorials" / name for name in names]


def run_page(adapter):
    """Runs the page of an adapter, and returns the names that its blocks define."""
    blocks, namespace = list(blocks_of(ROOT / f"docs/switching/{adapter}.md")), {}
    assert {block.language for block in blocks} - {"text", "diff"} == {"python"}
    for block in blocks:
        if block.language == "python":
            block.run(namespace)
    return namespace
