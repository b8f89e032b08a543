"""MkDocs hooks: pages for the files outside `docs/`, and links to them."""

import ast
import logging
import posixpath
import re
from pathlib import Path

from markdown.extensions.toc import slugify
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "license.md",
    "examples": "examples.md",
}
SOURCES = {page: source for source, page in PAGES.items()}
SCRIPTS = [*sorted(ROOT.glob("examples/[0-9]*.py")), ROOT / "examples/argon.py"]
log = logging.getLogger("mkdocs.hooks")


def on_files(files, config):
    for source, page in PAGES.items():
        files.append(File.generated(config, page, content=_content(source)))
    return files


def _content(source):
    if source == "examples":
        return "\n\n".join(["# Examples", *map(_listing, SCRIPTS)])
    text = (ROOT / source).read_text("utf-8")
    return f"# License\n\n```text\n{text}```" if source == "LICENSE" else text


def _listing(script):
    code = script.read_text("utf-8")
    module = ast.parse(code)
    body = "\n".join(code.splitlines()[module.body[0].end_lineno :]).strip()
    return f"## `{script.name}`\n\n{ast.get_docstring(module)}\n\n```python\n{body}\n```"


def on_page_markdown(markdown, page, **_):
    """Turns paths in the repository into those of the site. MkDocs reports any that is left."""
    name = page.file.src_uri
    folder = posixpath.dirname(SOURCES.get(name, f"docs/{name}"))

    def turned(link):
        path, anchor = posixpath.normpath(posixpath.join(folder, link[1])), link[2] or ""
        if ROOT / path in SCRIPTS:
            path, anchor = "examples", "#" + slugify(posixpath.basename(path), "-")
        if not (path in PAGES or path.startswith("docs/")):
            return link[0]
        if not (ROOT / path).exists():
            log.warning("%s links to %s, which is not in the repository", name, path)
        target = PAGES.get(path, path.removeprefix("docs/"))
        return f"]({posixpath.relpath(target, posixpath.dirname(name) or '.')}{anchor})"

    return re.sub(r"\]\(([\w./-]+)(#[\w-]+)?\)", turned, markdown)


def on_page_content(html, page, **_):
    if page.file.src_uri == "api.md":
        for name in set(re.findall(r"\bvicinal\._[\w.]+|(?<=[\s>.])_[A-Za-z]\w*", html)):
            log.warning("the API reference shows the private name %s", name)
