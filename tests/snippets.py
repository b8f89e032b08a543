"""The fenced blocks of the README and the manual."""

import re
from pathlib import Path
from typing import NamedTuple

from support import ROOT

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
    needs_gpu: bool
    text: str

    def run(self, namespace):
        """A failure shows its line of the page."""
        exec(compile("\n" * self.line + self.text, self.page, "exec"), namespace)


def blocks_of(page):
    text = page.read_text("utf-8")
    for fence in _FENCE.finditer(text):
        indent, language, title, body = fence.groups()
        line, body = text.count("\n", 0, fence.start(4)), re.sub(f"(?m)^{indent}", "", body)
        yield Block(page, line, language, "Needs a GPU" in title, body)


def run_page(adapter):
    """Returns the names that its blocks define."""
    blocks, namespace = list(blocks_of(ROOT / f"docs/switching/{adapter}.md")), {}
    assert {block.language for block in blocks} - {"text", "diff"} == {"python"}
    for block in blocks:
        if block.language == "python":
            block.run(namespace)
    return namespace
