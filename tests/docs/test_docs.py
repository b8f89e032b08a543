"""Runs the snippets of the README and the manual, and the examples, and checks the pictures."""

import itertools
import re
import shutil
import tomllib
from pathlib import Path

import pytest

import vicinal
from benchmarks import plot
from docs.pictures import layouts
from tests.helpers.snippets import PAGES, blocks_of, commands_of, tutorial_pictures_of
from tests.helpers.support import ROOT, run_python


def checked_blocks(page):
    blocks = (block for block in blocks_of(page) if not block.needs_gpu)
    return [block for block in blocks if block.language != "text" or block.is_output]


SNIPPETS = {name: blocks for name, page in PAGES.items() if (blocks := checked_blocks(page))}


def assert_prints(shown, printed):
    """Any text may stand where the page has `...`, and in a line that reports a time."""
    shown = re.sub(r"(?m)^(time +).*", r"\1...", shown)
    pattern = r"(?s:.*?)".join(map(re.escape, shown.split("...")))
    assert not shown or re.fullmatch(pattern, printed), printed


@pytest.fixture
def one_torch_thread():
    """On a busy machine, PyTorch's threads make the training tutorial many times slower."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("one_torch_thread")
@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets(page, any_command, capsys):
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {"__name__": "__main__"}
    for block in SNIPPETS[page]:
        if block.language == "python":
            block.run(namespace)
            printed = capsys.readouterr().out
            continue
        if block.is_output:
            assert_prints(block.text, printed)
            continue
        assert block.language in ("sh", "console"), f"line {block.line}: no test runs this block"
        for (program, *arguments), shown in commands_of(block):
            if program == "vicinal":
                status, printed, warnings = any_command(*arguments)
                assert not status, warnings
                assert_prints(shown, printed)
            elif program == "make":  # these and the install are steps of .ci/run
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text("utf-8")
            else:
                assert program == "pip", f"line {block.line}: no test runs {program}"
    for picture in tutorial_pictures_of(PAGES[page]):
        assert Path(picture.name).exists(), f"the page shows {picture.name}, but does not make it"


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
    stamp = plot.stamp(plot.read_table())
    assert stamp in plot.PLOT.read_text("utf-8"), "run python -m benchmarks.plot"


def test_the_pictures_of_the_layouts_show_the_present_results():
    for path, svg in layouts.render_all().items():
        assert path.read_text("utf-8") == svg, "run python -m docs.pictures"


def test_the_installation_page_has_every_extra_and_requirement():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    page, extras = (
        PAGES["docs/installation.md"].read_text("utf-8"),
        project["optional-dependencies"],
    )
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", page)) == set(extras)
    for_users = [extras[name] for name in extras if name not in ("dev", "bench")]
    for requirement in itertools.chain(project["dependencies"], *for_users):
        assert f"`{requirement.partition(';')[0]}`" in page
