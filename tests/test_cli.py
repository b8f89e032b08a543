import gzip
import re
import sys

import ase.build
import ase.io
import numpy as np
import pytest
from support import ROOT, run_python

import vicinal

WATER = ROOT / "examples/water.extxyz"
TWO_FRAMES = "2\nfirst\nH 0 0 0\nH 0 0 1\n3\n\nO 0 0 0\nH 0 0 1\nH 0 1 0\n"


@pytest.fixture
def command(any_command):
    return lambda *arguments: any_command("neighbors", *arguments)[:2]


def test_summary_and_saved_list(command):
    structures = [ase.build.bulk("Cu"), ase.build.molecule("H2O")]
    ase.io.write("./mysql@two.traj", structures)
    assert not command("mysql@two.traj", "--cutoff", 3, "--half", "--distances", "-o", "pairs.npz")[
        0
    ]
    expected = vicinal.neighbor_list(structures, 3.0, half=True, distances=True)
    with np.load("pairs.npz") as saved:
        for name in ("i", "j", "shifts", "ptr", "counts", "distances"):
            np.testing.assert_array_equal(saved[name], getattr(expected, name), strict=True)
        assert (saved["format_version"], saved["cutoff"], saved["half"]) == (1, 3.0, True)
        assert saved["batch_ptr"].tolist() == [0, 1, 4] and "vectors" not in saved

    _, text = command("mysql@two.traj", "--cutoff", 3, "--half", "--explain", "--method=naive")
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


@pytest.mark.parametrize("suffix", ["cif", "vasp", "pdb", "extxyz.gz", "json"])
def test_other_formats(command, suffix):
    ase.io.write(f"salt.{suffix}", ase.build.bulk("NaCl", "rocksalt", a=5.64, cubic=True))
    assert "mean 6.00, min 6, max 6" in command(f"salt.{suffix}", "--cutoff", 3)[1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xyz", TWO_FRAMES.replace("\n", "\r\n").encode("utf-8-sig")),
        ("A.XYZ", (TWO_FRAMES + "\n \n").replace("first", "Å").encode("cp1252")),
        ("a.xyz.gz", gzip.compress(TWO_FRAMES.encode(), mtime=0)),
    ],
    ids=["bom-crlf", "cp1252-blank-end", "gzip"],
)
def test_files_as_people_save_them(command, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert re.search("^pairs +8 ", command(name, "--cutoff", 2)[1], re.MULTILINE)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, [], "No such file"),
        ("", [], "empty"),
        ("what?\n", [], "cannot read in.xyz"),
        (TWO_FRAMES[:-8], [], "line 5 announces 3 atoms"),
        ("9999999999\n\nH 0 0 0\n", [], "line 1 announces"),
        ("hello\n", ["--format", "proteindatabank"], "no atoms"),
        (TWO_FRAMES, ["-o", "/"], "not a regular file"),
        (TWO_FRAMES, ["-o", "p" * 300], "cannot write"),
        (TWO_FRAMES.replace("3\n", "\n3\n"), [], "line 5 is blank"),
        (TWO_FRAMES.replace("0 1 0", "0 nan 0"), [], r"atom 4 \(system 1"),
        (TWO_FRAMES, ["--cutoff", "-1"], "cutoff must be positive"),
        (TWO_FRAMES, ["--method", "fast"], "method must be"),
        (TWO_FRAMES, ["--format", "nonsense"], "--format"),
        (TWO_FRAMES, ["-o", "missing/pairs.npz"], "cannot write"),
        (TWO_FRAMES, ["-o", "."], "not a regular file"),
        (TWO_FRAMES, ["-o", "in.xyz"], "overwrite the input"),
    ],
)
def test_errors_leave_the_earlier_output(command, tmp_path, content, arguments, message):
    if content is not None:
        (tmp_path / "in.xyz").write_text(content)
    (tmp_path / "pairs.npz").write_text("earlier")
    status, text = command("in.xyz", "--cutoff", 2, "-o", "pairs.npz", *arguments)
    assert re.fullmatch(f"error: .*{message}.*", status) and not text
    assert {path.name for path in tmp_path.iterdir()} <= {"in.xyz", "pairs.npz"}
    assert (tmp_path / "pairs.npz").read_text() == "earlier"


@pytest.mark.parametrize(("side", "pairs"), [(4.0, 2), (1.0, 0)])
def test_pdb_cell_behind_a_byte_order_mark_or_as_a_placeholder(command, tmp_path, side, pairs):
    ase.io.write("a.pdb", ase.Atoms("H2", [[0.2, 0, 0], [3.8, 0, 0]], cell=[side] * 3, pbc=True))
    (tmp_path / "a.pdb").write_text((tmp_path / "a.pdb").read_text(), "utf-8-sig")
    assert re.search(f"^pairs +{pairs} ", command("a.pdb", "--cutoff", 2)[1], re.MULTILINE)


def test_error_is_one_line_and_a_failing_status():
    done = run_python("-m", "vicinal", "neighbors", WATER, "--cutoff", "1e4", check=False)
    assert done.returncode == 1 and not done.stdout
    assert re.fullmatch(r"error: cutoff 10000 gives about \S+ pairs.*\n", done.stderr)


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
