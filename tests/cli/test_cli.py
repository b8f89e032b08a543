import json
import re
import sys

import ase.build
import ase.io
import numpy as np
import pytest

import vicinal
from tests.helpers.structure_files import TWO_FRAMES, WATER
from tests.helpers.support import ROOT, liquid, run_python
from vicinal._cli import catalog
from vicinal._cli.plots import radial_curves
from vicinal._datasets.jobs.neighbors import NeighborJob
from vicinal._datasets.jobs.runner import JobRunner
from vicinal._datasets.jobs.structure_job import ReadOptions
from vicinal._mcs.core.layout import WIDTHS
from vicinal._mcs.tasks import METHODS
from vicinal._runtime.numba import cache


def test_summary_and_saved_list(neighbors_command):
    structures = [ase.build.bulk("Cu"), ase.build.molecule("H2O")]
    ase.io.write("./mysql@two.traj", structures)
    assert not neighbors_command(
        "mysql@two.traj", "--cutoff", 3, "--half", "--distances", "-o", "pairs.npz"
    )[0]
    expected = vicinal.neighbor_list(structures, 3.0, half=True, distances=True)
    with np.load("pairs.npz") as saved:
        for name in ("i", "j", "shifts", "ptr", "counts", "distances"):
            np.testing.assert_array_equal(saved[name], getattr(expected, name), strict=True)
        assert (saved["format_version"], saved["cutoff"], saved["half"]) == (1, 3.0, True)
        assert saved["batch_ptr"].tolist() == [0, 1, 4] and "vectors" not in saved

    _, text = neighbors_command(
        "mysql@two.traj", "--cutoff", 3, "--half", "--explain", "--method=naive"
    )
    for line in (
        "structures +2 ",
        "atoms +4",
        "pairs +9 ",
        "coordination +mean 4.50, min 2, max 12",
        "method +naive",
        "time +",
        "cluster_tile +.* ms",
    ):
        assert re.search(f"^{line}", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, [], "No such file"),
        ("", [], "empty"),
        ("what?\n", [], "in.xyz, line 1 .* number of atoms"),
        (
            TWO_FRAMES[:-8],
            [],
            r"in.xyz, line 5 \(frame 1\): it announces 3 atoms, but has lines for 2",
        ),
        ("9999999999\n\nH 0 0 0\n", [], "line 1 .* announces"),
        ("hello\n", ["--format", "proteindatabank"], "no atoms"),
        (TWO_FRAMES, ["-o", "p" * 300], "cannot write"),
        (TWO_FRAMES.replace("O 0", "Qq 0"), [], "line 5 .* 'Qq' is unknown"),
        (TWO_FRAMES.replace("2\n", "1\n", 1), [], "announces 1 atoms, but has lines for 2"),
        (TWO_FRAMES, ["--targets", "2"], "line 1 .* names atom 2, but it has 2"),
        (TWO_FRAMES, ["--targets", "Qq"], "'Qq' is no element"),
        (TWO_FRAMES, ["--half", "--nearest", "1"], "half cannot be combined"),
        (TWO_FRAMES, ["--radii", "1"], "radii .* no other"),
        (TWO_FRAMES, ["--plot", "a.jpg"], "must end in .png"),
        (TWO_FRAMES, ["--threads", "0"], "number of threads"),
        (TWO_FRAMES.replace("0 1 0", "0 nan 0"), [], "line 5 .* atom 2 is at"),
        (TWO_FRAMES, ["--cutoff", "-1"], "cutoff must be positive"),
        (TWO_FRAMES, ["--method", "fast"], "method must be"),
        (TWO_FRAMES, ["--format", "nonsense"], "--format"),
        (TWO_FRAMES, ["-o", "missing/pairs.npz"], "cannot write"),
        (TWO_FRAMES, ["-o", "."], "holds other files"),
        (TWO_FRAMES, ["pairs.npz"], "overwrite the input"),
    ],
)
def test_errors_leave_the_earlier_output(neighbors_command, tmp_path, content, arguments, message):
    if content is not None:
        (tmp_path / "in.xyz").write_text(content)
    (tmp_path / "pairs.npz").write_text("earlier")
    status, text = neighbors_command("in.xyz", "--cutoff", 2, "-o", "pairs.npz", *arguments)
    assert re.fullmatch(f"error: .*{message}.*", status) and not text
    assert {path.name for path in tmp_path.iterdir()} <= {"in.xyz", "pairs.npz"}
    assert (tmp_path / "pairs.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "pairs"),
    [
        ("--radii 1.2", [4]),
        ("--pair-cutoff H-H=1.5", [4]),
        ("--pair-cutoff H-H=0 --cutoff 2", [4]),
        ("--cutoff 1.2 --cutoff 2 --half", [3, 4]),
        ("--cutoff 2 --targets O", [2]),
        ("--cutoff 2 --targets 0-1 --self-pairs", [10]),
        ("--cutoff 2 --exclude 0:1", [4]),
        ("--cutoff 2 --nearest 1", [5]),
        ("--cutoff 2 --nearest 1 --tie-tolerance 0", [6]),
    ],
)
def test_the_options_of_the_library(neighbors_command, tmp_path, arguments, pairs):
    (tmp_path / "a.xyz").write_text(TWO_FRAMES)
    report = json.loads(
        neighbors_command("a.xyz", "--json", "-o", "m.npz", "--matrix", *arguments.split())[1]
    )
    assert [each["pairs"] for each in report["lists"]] == pairs and report["format_version"] == 1
    with np.load("m.npz") as saved:
        assert [(saved[name] < 5).sum() for name in saved if name.startswith("indices")] == pairs


def test_skipped_records_leave_one_list(any_command, tmp_path):
    (tmp_path / "a.xyz").write_text(TWO_FRAMES + "1\n\nH nan 0 0\n1\n\nH 0 0\n" + TWO_FRAMES)
    status, _, warnings = any_command(
        "neighbors", "a.xyz", "--cutoff=2", "-op.npz", "--skip-invalid"
    )
    assert not status and re.findall(r"skipped a.xyz, line (\d+)", warnings) == ["10", "13"]
    with np.load("p.npz") as saved:
        assert saved["frames"].tolist() == [0, 1, 4, 5] and len(saved["i"]) == 16


@pytest.mark.parametrize("options", [{}, {"half": True}, {"targets": "H"}])
def test_the_radial_distribution_of_a_gas_is_one(tmp_path, options):
    gases = [
        ase.Atoms(f"H{n}He{n}", liquid(2 * n).positions, cell=liquid(2 * n).cell, pbc=True)
        for n in (900, 2000)
    ]
    ase.io.write(tmp_path / "gas.traj", gases)
    job = NeighborJob(6.0, options, ReadOptions(), radial=True)
    totals = JobRunner([tmp_path / "gas.traj"]).execute(job).totals
    edges, curves, is_normalised = radial_curves(job, totals)
    assert is_normalised and edges[-1] == 6
    assert list(curves) == ["all atoms", "H–H", "H–He", *["He–He"] * ("targets" not in options)]
    assert [each[100:].mean() for each in curves.values()] == pytest.approx([1] * len(curves), 0.02)


def test_molecules_have_neighbors_per_atom_for_each_two_elements(tmp_path):
    paths = [tmp_path / f"{name}.traj" for name in ("H2O", "CH4", "H2")]
    for path in paths:
        ase.build.molecule(path.stem).write(path)
    for cutoff, options in ((1.2, {"self_pairs": True}), (None, {"radii": 1.3})):
        job = NeighborJob(cutoff, options, ReadOptions(), radial=True)
        totals = JobRunner(paths).execute(job).totals
        edges, curves, is_normalised = radial_curves(job, totals)
        neighbors = {name: heights @ np.diff(edges) for name, heights in curves.items()}
        assert not is_normalised
        assert neighbors == pytest.approx({"all atoms": 1.4, "C–H": 4, "H–H": 0.25, "H–O": 0.25})


@pytest.mark.parametrize(
    "options",
    [
        "--cutoff 2 --cutoff 3 --half --self-pairs",
        "--cutoff inf --nearest 2",
        "--radii 1 --targets O",
    ],
)
def test_a_plot_stores_no_pair_but_has_the_same_summary(neighbors_command, tmp_path, options):
    (tmp_path / "a.xyz").write_text(TWO_FRAMES)
    plain, plotted = (
        json.loads(neighbors_command("a.xyz", "--json", *options.split(), *more)[1])
        for more in ([], ["--plot", "a.svg"])
    )
    assert plain["lists"] == plotted["lists"] and plain["pairs"] == plotted["pairs"]


def test_a_plot_with_no_cutoff_takes_a_stray_atom(neighbors_command, tmp_path):
    (tmp_path / "a.xyz").write_text("3\n\nH 0 0 0\nH 0 0 1\nH 0 0 1e11\n")
    assert not neighbors_command("a.xyz", "--cutoff", "inf", "--nearest", 1, "--plot", "a.svg")[0]
    assert "1e11" in (tmp_path / "a.svg").read_text()  # the scale of the axis


@pytest.mark.parametrize("name", ["a.png", "a.SVG"])
def test_plots(neighbors_command, tmp_path, name):
    (tmp_path / "a.xyz").write_text(TWO_FRAMES)
    neighbors_command("a.xyz", "--cutoff", 2, "-o", "a.parquet")
    assert not neighbors_command("a.xyz", "--cutoff", 2, "-o", "a.parquet", "--plot", name)[0]
    assert b"vicinal plot, format version 1" in (tmp_path / name).read_bytes()


@pytest.mark.parametrize("output", [[], ["-o", "found"]])
def test_validate(any_command, tmp_path, output):
    (tmp_path / "good.xyz").write_text(TWO_FRAMES)
    (tmp_path / "odd.xyz").write_text(TWO_FRAMES.replace("0 1 0", "0 0 1.1"))
    (tmp_path / "bad.xyz").write_text(TWO_FRAMES.replace("0 0 1", "0 inf 1"))
    assert [
        any_command("validate", *a.split())[0]
        for a in (
            "good.xyz --strict",
            "odd.xyz",
            "odd.xyz --strict",
            "odd.xyz --strict --overlap 0",
            "good.xyz --strict --unit pm",
        )
    ] == [0, 0, 3, 0, 3]
    status, text, _ = any_command("validate", "odd.xyz", "bad.xyz", "--limit", 1, *output)
    assert status == 3 and "and 1 more" in text
    assert "odd.xyz, line 5 (frame 1): warning [overlap]: atom 1 overlaps atom 2" in text
    status, text, _ = any_command("validate", "odd.xyz", "bad.xyz", "--json", *output)
    report = json.loads(text)
    assert (status, report["structures"], report["invalid"], report["warnings"]) == (3, 4, 2, 1)
    assert [(p["file"], p["frame"], p["code"], p["atom"]) for p in report["problems"]] == [
        ("odd.xyz", 1, "overlap", 1),
        ("bad.xyz", 0, "not_finite", 1),
        ("bad.xyz", 1, "not_finite", 1),
    ]


@pytest.mark.parametrize("name", ["neighbors", "validate", "mcs", "info", "warmup"])
@pytest.mark.quick
def test_help_has_an_example(any_command, name):
    status, text, _ = any_command(name, "--help")
    assert not status and f"Example: vicinal {name}" in text


@pytest.mark.parametrize(
    "line",
    [
        "neighbors a",
        "neighbors a --cutoff 1 --matrix",
        "neighbors a --pair-cutoff OH",
        "validate a -o a.csv",
        "neighbors a --cutoff 1 --targets 3-1",
        "mcs a --scheduler b",
        "mcs a --pairwise -o a.csv.gz",
        "neighbors a --cutoff 1 -o a.csv",
        "neighbors a --cutoff 1 -o -",
        "neighbors a --pair-cutoff O-H=1 --pair-cutoff O-H=2",
        "warmup --cuda 5.0",
        "warmup all",
    ],
)
def test_wrong_usage(any_command, line):
    assert any_command(*line.split())[0] == 2


@pytest.mark.parametrize("line", ["neighbors --cutoff 2", "validate", "mcs", "mcs --pairwise"])
def test_progress_stays_out_of_the_json(any_command, tmp_path, line):
    (tmp_path / "a.xyz").write_text(TWO_FRAMES)
    _, text, bar = any_command(*line.split(), "a.xyz", "--json", "--progress")
    assert json.loads(text)["skipped"] == [] and "100%" in bar
    assert not any_command(*line.split(), "a.xyz")[2]


def test_warmup_fills_the_cache_that_info_shows(tmp_path):
    def run(*arguments, **more):
        return run_python(*arguments, NUMBA_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic", **more)

    run("-m", "vicinal", "warmup", "validation", "--jobs", 2)
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("vicinal/*")}
    run("-c", "import vicinal; assert vicinal.validate([], [], [[1] * 3] * 3, overlap=False)")
    assert stored == {path: path.stat().st_mtime_ns for path in tmp_path.glob("vicinal/*")}
    report = json.loads(run("-m", "vicinal", "info", "--json", OMP_NUM_THREADS=3).stdout)
    assert report["cache"]["kernels"] == len(stored) > 0 and report["threads"] == 3
    assert report["simd"]["bits"] == 128 and report["packages"]["numpy"] == np.__version__


def test_warmup_knows_every_kernel_that_the_source_declares():
    sources = [path.read_text() for path in ROOT.glob("src/**/*.py")]
    declared = len(re.findall(r"(?m)^@(?:callback_)?kernel$", "\n".join(sources)))
    parts = map(catalog.cpu_kernels, ("neighbors", "validation", "mcs"))
    assert len({make() for part in parts for make in part}) == declared + len(METHODS) * len(WIDTHS)


def test_warmup_needs_a_folder(any_command, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "_folders", lambda: [tmp_path / "file" / "folder"])
    assert "set NUMBA_CACHE_DIR" in any_command("warmup")[0]
    assert "no writable folder" in any_command("info")[1]


def test_error_is_one_line_and_a_failing_status():
    done = run_python("-m", "vicinal", "neighbors", WATER, "--cutoff", "1e4", check=False)
    assert done.returncode == 1 and not done.stdout
    assert re.fullmatch(r"error: .*: cutoff 10000 gives about \S+ pairs.*\n", done.stderr)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_write_that_fails_midway(tmp_path):
    program = (
        "import resource; from vicinal._cli.main import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)); main()"
    )
    done = run_python(
        "-c", program, "neighbors", WATER, "--cutoff", 5, "-o", tmp_path / "p.npz", check=False
    )
    assert done.returncode == 1 and "cannot write" in done.stderr
    assert not list(tmp_path.iterdir())
