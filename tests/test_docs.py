"""The snippets of the README and the manual, and the examples, which assert what they show."""

import re
import runpy
import shlex
import shutil

import pytest
from snippets import PAGES, blocks_of
from support import ROOT, run_python

import vicinal

SNIPPETS = {
    name: blocks
    for name, page in PAGES.items()
    if (blocks := [b for b in blocks_of(page) if b.language != "text" and not b.needs_gpu])
}


def commands(block):
    """The words of each, and the output that the page shows for it."""
    text = block.text.replace("\\\n", " ")
    pattern = r"^\$ (.*)\n((?:(?!\$ ).*\n)*)" if block.language == "console" else r"^(.*)\n()"
    for line, shown in re.findall(pattern, text, re.MULTILINE):
        if words := shlex.split(line, comments=True):
            yield words, shown


def assert_prints(shown, printed):
    shown = re.sub(r"(?m)^(time +).*", r"\1...", shown)
    pattern = r"(?s:.*?)".join(map(re.escape, shown.split("...")))
    assert not shown or re.fullmatch(pattern, printed), printed


@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets(page, any_command):
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {}
    for block in SNIPPETS[page]:
        if block.language == "python":
            block.run(namespace)
            continue
        assert block.language in ("sh", "console"), f"line {block.line}: no test runs this block"
        for (program, *arguments), shown in commands(block):
            if program == "vicinal":
                status, printed, warnings = any_command(*arguments)
                assert not status, warnings
                assert_prints(shown, printed)
            elif program == "make":  # these and the install are steps of .ci/run
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text("utf-8")
            else:
                assert program == "pip", f"line {block.line}: no test runs {program}"


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/[0-9]*.py")), ids=lambda s: s.stem)
def test_examples(script):
    assert run_python(script).stdout


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"(?m)^::: (\S+)", PAGES["docs/api.md"].read_text("utf-8")))
    source = ROOT / "src"
    paths = [path.relative_to(source).with_suffix("") for path in source.glob("vicinal/**/*.py")]
    modules = {".".join(path.parts) for path in paths if "/_" not in path.as_posix()}
    public = modules | {f"vicinal.{name}" for name in vicinal.__all__}
    assert public - listed == {"vicinal.errors"}  # whose classes are listed one by one


def test_the_plot_shows_the_present_table():
    plot = runpy.run_path(ROOT / "benchmarks/plot.py")
    stamp = plot["stamp"](plot["read_table"]())
    assert stamp in plot["PLOT"].read_text("utf-8"), "run python -m benchmarks.plot"
