import csv
import gzip
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import ase.build
import ase.io
import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from tests.helpers.mcs_scenes import SERIES
from tests.helpers.support import ROOT
from vicinal import datasets, mcs
from vicinal._cli import drawing
from vicinal._datasets.jobs import pairwise as pairwise_job

ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"
NAMED = {"ethanol": "CCO", "acetic acid": "CC(=O)O", "glycol": "OCCO"}
PAIRS = [
    ["ethanol", "acetic acid", "2"],
    ["ethanol", "glycol", "2"],
    ["acetic acid", "glycol", "2"],
]


def lines(pattern):
    return "".join(
        pattern.format(name=name, smiles=smiles) + "\n" for name, smiles in NAMED.items()
    )


def molfile(name, smiles):
    return name + Chem.MolToMolBlock(Chem.MolFromSmiles(smiles))


SD_FILE = "".join(f"{molfile(*each)}> <note>\nÅ\n\n$$$$\n" for each in NAMED.items())


@pytest.fixture
def command(any_command):
    def run(name, content, *arguments):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return any_command("mcs", name, *arguments)

    return run


def summary(text):
    return dict(re.findall(r"^(\w+)  +(.*)", text, re.MULTILINE))


def test_the_core_of_a_series_with_its_maps_and_drawing(any_command):
    arguments = "--complete-rings", "--bonds=exact", "--maps", "--draw", "core.svg"
    status, text, _ = any_command("mcs", ROOT / "examples/series.smi", *arguments)
    common = mcs.find(SERIES, complete_rings=True, bonds="exact")
    assert not status and summary(text) == {
        "molecules": "8",
        "atoms": "17",
        "bonds": "19",
        "optimal": "yes",
        "smarts": common.smarts,
        "saved": "core.svg",
    }
    assert f"erlotinib\t{' '.join(map(str, common.atom_map[1]))}\n" in text
    sheet = ElementTree.parse("core.svg").getroot()
    assert sheet.get("data-format-version") == "1"
    for panel, atoms in zip(sheet.findall("{*}g"), common.atom_map, strict=True):
        marked = {each.get("class") for each in panel.findall("{*}ellipse")}
        assert marked == {f"atom-{atom}" for atom in atoms}


@pytest.mark.quick
def test_pairwise_equals_the_library(any_command):
    arguments = "mcs", ROOT / "examples/series.smi", "--pairwise", "--smarts", "--atoms=any"
    text = any_command(*arguments)[1]
    assert summary(any_command(*arguments, "-o", "pairs.csv")[1])["pairs"] == "28"
    assert Path("pairs.csv").read_text() == text
    table = mcs.pairwise(SERIES, atoms="any")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [[int(row["i"]), int(row["j"])] for row in rows] == table.pairs.tolist()
    assert [float(row["similarity"]) for row in rows] == pytest.approx(table.similarity, abs=1e-6)
    for row, common in zip(rows, table, strict=True):
        wanted = str(common.num_atoms), str(common.num_bonds), common.smarts, "true", "1"
        names = "num_atoms", "num_bonds", "smarts", "optimal", "format_version"
        assert tuple(map(row.get, names)) == wanted


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.smi", lines("{smiles} {name}")),
        ("A.SMI", "# a note\nSMILES Name\n" + lines("{smiles}  {name}") + "# the end\n\n \n"),
        ("a.smi", lines("{smiles}\t{name}\t3.5")),
        ("a.smi", lines("{smiles} |$;;$| {name}")),
        ("a.csv", lines("{name},{smiles}").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", "SMILES of series B;;\n\npIC50;Name;SMILES\n" + lines("7,5;{name};{smiles}")),
        ("a.csv", "Series 1\n" + lines('"{name}", "{smiles}"') + ",\n"),
        ("a.csv", "grade,canonical_smiles,mol_id\n" + lines("B,{smiles},{name}")),
        ("a.csv", "Compound,Structure\n" + lines("{name},{smiles}")),
        ("a.csv", "Product SMILES,who,pIC50\n" + lines("{smiles},{name},7.5")),
        ("a.csv", "Structure,who,Murcko SMILES\n" + lines("{smiles},{name},C")),
        ("a.csv", "name,graph\n" + lines("{name},{smiles}")),
        ("a.csv", "Target Name;Molecule ChEMBL ID;Smiles\n" + lines("Cox;{name};{smiles}")),
        ("a.csv", "Name;ChEMBL ID;Smiles\n" + lines("x;{name};{smiles}")),
        ("a.csv", "assay_id,target_name,smiles,chembl_id\n" + lines("1,Cox,{smiles},{name}")),
        ("a.csv", "Name,Catalog ID,SMILES\n" + lines(",{name},{smiles}")),
        ("a.csv", "Target Name,Compound,SMILES\n" + lines("Cox,{name},{smiles}")),
        ("a.csv", "id,name,smiles\n" + lines("1,{name},{smiles}")),
        ("a.TSV.GZ", gzip.compress(lines("{name}\t{smiles}").encode(), mtime=0)),
        ("a.sdf", SD_FILE + "\n"),
        ("a.SDF", SD_FILE.replace("\n", "\r\n").removesuffix("$$$$\r\n").encode("cp1252")),
        ("a.sdf.gz", gzip.compress(SD_FILE.encode("utf-8-sig"), mtime=0)),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_files_as_people_save_them(command, name, content):
    status, text, _ = command(name, content, "--pairwise")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert not status
    assert [[row["name_i"], row["name_j"], row["num_bonds"]] for row in rows] == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "arguments", "atoms"),
    [
        ("a.csv", "smiles_a,smiles_b\nCC,CCC\nCC,CCCC\n", ["--column", "SMILES_B"], "3"),
        ("a.csv", "CC,CCC\nCC,CCCC\n", ["--column", "1"], "2"),
        ("a.smi", "CCO ethanol\tC\nCCCO propanol\tB\n", [], "3"),
        ("a.smi", "CCO\tB\nCCCO\tC\n", [], "3"),
        ("a.csv", "C 1,CCO\nB 2,CCCO\n", [], "3"),
        ("a.csv", "x,y\n1,CCO\n2,CCCO\n", ["--column", "y"], "3"),
        ("a.smi", "Molecule\nCCO\nCCCO\n", [], "3"),
        ("a.dat", "CO\nCCO\n", ["--format", "smi", "--hydrogens"], "5"),
        ("a.sdf", SD_FILE, ["--hydrogens"], "6"),
        ("a.smi", "CCCO\nCCCN\nS\n", ["--threshold", "0.6", "--draw", "a.svg"], "3"),
        ("a.smi", "CCCSO\nCCCNO\n", ["--seed", "O", "--draw", "a.svg"], "1"),
        ("a.smi", "C\nO\n", ["--draw", "a.svg"], "0"),
    ],
)
def test_options(command, name, content, arguments, atoms):
    assert summary(command(name, content, *arguments)[1])["atoms"] == atoms


SD_FIELDS = "".join(
    f"{molfile('title', smiles)}>  <ID>  (1)\nx\n\n>  <Trivial name>  (1)\n{name}\n\n$$$$\n"
    for name, smiles in NAMED.items()
)


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.csv", "id,smiles,Label\n" + lines("1,{smiles},{name}"), "label"),
        ("a.csv", "x,y,z\n" + lines("1,{smiles},{name}"), "z"),
        ("a.csv", lines("1,{smiles},{name}"), "3"),
        ("a.smi", lines("{smiles} 1 {name}"), "3"),
        ("a.sdf", SD_FIELDS, "Trivial name"),
        ("a.sdf", SD_FIELDS.replace("\n", "\r\n"), "trivial NAME"),
    ],
    ids=lambda value: value if len(value) < 15 else "",
)
def test_the_names_come_from_the_chosen_column(command, name, content, column):
    rows = csv.DictReader(
        io.StringIO(command(name, content, "--pairwise", "--name-column", column)[1])
    )
    assert [[row["name_i"], row["name_j"], row["num_bonds"]] for row in rows] == PAIRS
    rows = datasets.pairwise(name, "pairs.parquet", name_column=column)
    assert [[row["name_i"], row["name_j"], str(row["num_bonds"])] for row in rows] == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.csv", "id,smiles\n" + lines("{name},{smiles}"), "label", "no column 'label'"),
        ("a.csv", lines("{name},{smiles}"), "ethanol", "no column 'ethanol'"),
        ("a.csv", lines("{name},{smiles}"), "3", "columns are 1 to 2"),
        ("a.sdf", SD_FIELDS, "label", "no field 'label'; its fields are ID, Trivial name"),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_a_missing_name_column_is_an_error(command, name, content, column, message):
    assert message in command(name, content, "--name-column", column)[0]


def write_sources(smiles):
    """One molecule in a file with bonds, and in two that give only its coordinates."""
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    Chem.MolToMolFile(molecule, "a.sdf")
    Chem.MolToPDBFile(molecule, "a.pdb")
    order = np.random.default_rng(0).permutation(molecule.GetNumAtoms()).tolist()
    Chem.MolToXYZFile(Chem.RenumberAtoms(molecule, order), "a.xyz")
    return molecule


@pytest.mark.parametrize("hydrogens", [False, True])
@pytest.mark.parametrize(
    "smiles", [ASPIRIN, "C[C@H](O)[C@@H](F)[C@H](Cl)[C@@H](N)C=O", "CC(=N)NC", "C[C@](F)(Cl)C#N"]
)
def test_a_molecule_equals_itself_from_any_source(any_command, smiles, hydrogens):
    molecule, files = write_sources(smiles), ["a.sdf", "a.pdb", "a.xyz"]
    atoms = molecule.GetNumAtoms() if hydrogens else molecule.GetNumHeavyAtoms()
    flags = "--pairwise", "--json", "--match-chirality", *["--hydrogens"] * hydrogens
    _, text, warning = any_command("mcs", *files, *flags)
    assert warning.count("warning:") == 1 and "without their bond orders" in warning
    assert ("hydrogens" in warning) != hydrogens
    report = json.loads(text)
    dataset = datasets.pairwise(files, "a.parquet", hydrogens=hydrogens, match_chirality=True)
    assert report["doubts"] == [doubt._asdict() for doubt in dataset.doubts]
    assert [(doubt.file, doubt.code) for doubt in dataset.doubts] == [("a.pdb", "mixed_sources")]
    for rows in (report["table"], dataset):
        assert [(row["num_atoms"], row["similarity"]) for row in rows] == [(atoms, 1.0)] * 3


def test_what_coordinates_cannot_give_is_told(any_command):
    Chem.MolToXYZFile(Chem.RemoveHs(write_sources(ASPIRIN)), "heavy.xyz")

    def doubts(*arguments):
        report = json.loads(any_command("mcs", *arguments, "--json")[1])
        return [(doubt["file"], doubt["code"]) for doubt in report["doubts"]]

    assert not doubts("a.pdb", "a.xyz", "--pairwise")
    assert not doubts("a.sdf", "a.xyz", "--pairwise", "--bonds=any", "--hydrogens")
    assert doubts("a.xyz", "heavy.xyz", "--pairwise") == [("heavy.xyz", "no_hydrogens")]
    assert doubts("a.sdf", "a.xyz", "--bonds=exact")[1:] == [("a.xyz", "no_bond_orders")]
    assert doubts("a.sdf", "a.xyz", "--match-valence")[1:] == [("a.xyz", "no_valences")]


def test_the_doubts_of_a_structure_file_are_told_once(any_command):
    write_sources("CCO")
    records = Path("a.pdb").read_text().splitlines()
    model = "".join(f"{line[:66]}\n" for line in records if line.startswith("HETATM"))
    Path("a.pdb").write_text("".join(f"MODEL        {k}\n{model}ENDMDL\n" for k in (1, 2)))
    for flags in ([], ["--pairwise"], ["--pairwise", "-o", "a.parquet"]):
        _, text, warning = any_command("mcs", "a.pdb", "--json", *flags)
        (doubt,) = json.loads(text)["doubts"]
        assert doubt["code"] == "guessed_elements"
        assert warning == f"warning: a.pdb: {doubt['message']}\n"


def test_a_drawing_adds_nothing_to_coordinates(any_command):
    write_sources("CC=O")
    any_command("mcs", "a.sdf", "a.pdb", "--draw", "a.svg")
    bonded, bare = ElementTree.parse("a.svg").getroot().findall("{*}g")

    def paths(panel, kind):
        return [each for each in panel.findall("{*}path") if each.get("class", "").startswith(kind)]

    # Each letter is a path: CH3, CH and O, with no hydrogen on the oxygen.
    assert [len(paths(bare, f"atom-{k}")) for k in range(3)] == [3, 2, 1]
    for panel, is_dotted in ((bonded, False), (bare, True)):
        lines = [each for each in paths(panel, "bond") if "fill:none" in each.get("style", "")]
        assert {"dasharray" in each.get("style") for each in lines} == {is_dotted}
        assert ("orders are unknown" in "".join(panel.itertext())) == is_dotted


def test_a_lattice_that_rdkit_cannot_draw_is_an_error(any_command, monkeypatch):
    monkeypatch.setattr(drawing, "DEFAULT_SECONDS", 0.3)
    ase.io.write("a.extxyz", [ase.build.bulk("Cu", cubic=True).repeat(3), ase.Atoms("Cu")])
    status = any_command("mcs", "a.extxyz", "--draw", "a.svg")[0]
    assert re.match("error: RDKit .* draw a.extxyz, line 1.*leave out --draw", status)
    assert not Path("a.svg").exists()


def test_two_xyz_files_are_mapped_atom_to_atom(any_command):
    ase.io.write("a.xyz", ase.build.molecule("HCOOH"))
    ase.io.write("b.xyz", ase.build.molecule("HCOOH")[::-1])
    text = any_command("mcs", "a.xyz", "b.xyz", "--maps", "--draw", "a.svg")[1]
    first, second = (map(int, line.split("\t")[1].split()) for line in text.splitlines()[-2:])
    assert [a + b for a, b in zip(first, second, strict=True)] == [4] * 5


def test_names_stay_text(command):
    content = 'CC =1+2\nCCC <b>&"\x01\n'
    row = next(csv.DictReader(io.StringIO(command("a.smi", content, "--pairwise")[1])))
    assert (row["name_i"], row["name_j"]) == ("'=1+2", '<b>&"\x01')
    command("a.smi", content, "--draw", "a.svg")
    captions = ElementTree.parse("a.svg").findall(".//{*}text")
    assert [each.text for each in captions] == ["=1+2", '<b>&" ']


def test_timeouts_are_told(command):
    cages = "C12C3C4C1C5C2C3C45" * 5 + "\n" + "C12C3C1C4C5C2C3C45" * 5
    assert summary(command("a.smi", cages, "--timeout=1e-6")[1])["optimal"].startswith("no")
    _, text, warning = command("a.smi", cages, "--timeout=1e-6", "--pairwise")
    assert ",false," in text and "1 of the pairs timed out" in warning


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.smi", "", "a.smi: it has no molecules"),
        ("a.smi", "CC\n", "the input has one molecule"),
        ("a.smi", "C1CC first\nCC\nCO\n", r"line 1 \(first\): 'C1CC' is not a valid SMILES"),
        ("a.smi", "CCX\nCC\nCO\n", "line 1: 'CCX'"),
        ("a.smi", "not_a_smiles bad\nCC a\nCO b\n", "line 1 .*'not_a_smiles'.*--column"),
        ("a.smi", "c1ccccc1OMe anisole\nCC a\nCO b\n", "line 1 .*OMe"),
        ("a.csv", "bad,CCOXX\na,CC\nb,CO\n", "line 1 .*CCOXX"),
        ("a.csv", "name,smiles\nN,N-dimethyl,CNC\na,CC\nb,CC\n", "line 2 .* has 3 cells"),
        ("a.txt", "a CC\nvitamin C OCC\nb CO\n", "line 2 .* has 3 cells"),
        ("a.csv", "id,whole,Murcko SMILES\n1,CCO,C\n2,CCN,C\n", "columns 2 and 3 .*--column"),
        ("a.smi", "CC\n" * 60 + "\nC(C)(C)(C)(C)C\n", "line 62: .*valence"),
        ("a.smi", "CC\n" + "C" * 1025, "a.smi, line 2: it has 1025 atoms"),
        ("a.csv", "name,smiles\na,\nb,CC\nc,CC\n", r"line 2 \(a\): it has no SMILES"),
        ("a.csv", "x,,1\ny,CC,2\nz,CC,3\n", "line 1 .*has no SMILES"),
        ("a.csv", "name,smiles\na,C1\nb,C2\n", "line 2 .*'C1'"),
        ("a.csv", "smiles_a,smiles_b\nCC,CO\nCC,CO\n", "columns 1 and 2 .*--column"),
        ("a.csv", 'CC,a\nCC,b\nCO,"c\nCN,d\n', "line 3 has a stray quote"),
        ("a.csv", "CC,ä\nCO,b\n".encode("cp1252"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(b"CC\nCO\n", mtime=0)[:-9], "ended before"),
        ("a.sdf", SD_FILE[:-60], r"line 31 \(glycol\): the record has no END line"),
        ("a.sdf", SD_FILE.replace("$$$$\n", ""), "line 1 .*several molecules"),
        ("a.sdf", SD_FILE.replace("  1  2  1", "  1  2  3"), r"\(acetic acid\): .*valence"),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_errors_leave_the_earlier_output(command, name, content, message):
    Path("pairs.csv").write_text("earlier")
    status, text, _ = command(name, content, "--pairwise", "-o", "pairs.csv")
    assert re.fullmatch(f"error: .*{message}.*", status) and not text
    assert {path.name for path in Path().iterdir()} == {name, "pairs.csv"}
    assert Path("pairs.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["b.csv", "--pairwise", "-o", "b.csv"], "overwrite the input"),
        (["--pairwise", "-o", "a.smi"], "must be named NAME.csv"),
        (["--pairwise", "--threshold", "0.5"], "--threshold excludes"),
        (["-o", "b.csv"], "--output needs"),
        (["--draw", "a.png"], "must end in .svg"),
        (["--column", "structure"], "no column 'structure'"),
        (["--atoms", "all"], "atoms must be one of"),
        (["missing.smi"], "missing.smi: No such file"),
    ],
)
def test_wrong_options(command, arguments, message):
    Path("b.csv").write_text("CC\n")
    status, _, usage = command("a.smi", "CC\nCO\n", *arguments)
    assert status and message in f"{status}{usage}"


LIBRARY = ROOT / "examples/series.smi"


def hits_of(table):
    return [
        (*pair, bonds) for pair, bonds in zip(table.pairs.tolist(), table.num_bonds, strict=True)
    ]


@pytest.mark.parametrize("query", [None, ASPIRIN, "queries.sdf"])
@pytest.mark.parametrize(
    "selection",
    [{"top_k": 2}, {"min_similarity": 0.2}, {"top_k": 3, "min_similarity": 0.6}, {}],
    ids=str,
)
def test_hits_in_csv_and_in_datasets_are_those_of_pairwise(
    any_command, monkeypatch, query, selection
):
    monkeypatch.setattr(pairwise_job, "TILE_SIZE", 3)
    monkeypatch.setattr(pairwise_job, "SCREENED_TILE_SIZE", 3)
    Path("queries.sdf").write_text("".join(f"{molfile('q', each)}$$$$\n" for each in SERIES[3:7]))
    sides = {None: [SERIES], ASPIRIN: [[ASPIRIN], SERIES], "queries.sdf": [SERIES[3:7], SERIES]}
    expected = hits_of(mcs.pairwise(*sides[query], **selection))
    flags = [f"--{name.replace('_k', '').replace('_', '-')}={v}" for name, v in selection.items()]
    flags += [f"--query={query}"] if query else ["--pairwise"] * (not selection)
    status, text, _ = any_command("mcs", LIBRARY, *flags)
    rows = list(csv.DictReader(io.StringIO(text)))
    assert not status and text.startswith("i,j,name_i")
    assert [tuple(int(row[name]) for name in ("i", "j", "num_bonds")) for row in rows] == expected
    assert not any_command("mcs", LIBRARY, *flags, "-o", "hits.parquet")[0]
    stored = datasets.pairwise(LIBRARY, "hits.parquet", query=query, **selection)  # This resumes.
    found = [(row["i"], row["j"], row["num_bonds"], row["name_i"], row["name_j"]) for row in stored]
    named = [(*hit, row["name_i"], row["name_j"]) for hit, row in zip(expected, rows, strict=True)]
    assert sorted(found) == sorted(named) and (found == named or "top_k" not in selection)


def test_a_dataset_is_not_resumed_with_another_query_or_threshold(any_command):
    datasets.pairwise(LIBRARY, "hits", query=ASPIRIN, min_similarity=0.1)
    for changed in ({"query": "CCO"}, {"min_similarity": 0.2}, {"top_k": 1}):
        with pytest.raises(ValueError, match="settings"):
            datasets.pairwise(
                LIBRARY, "hits", **{"query": ASPIRIN, "min_similarity": 0.1} | changed
            )
    with pytest.raises(ValueError, match="cannot be functions"):
        datasets.pairwise(LIBRARY, "labels", atoms=len)


def test_no_hit_is_an_empty_table(any_command):
    status, text, _ = any_command("mcs", LIBRARY, "--query=[U]", "--min-similarity=0.5", "--json")
    assert not status and json.loads(text)["table"] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--query=missing.sdf"], "neither a file nor a SMILES"),
        (["--query=C(C)(C)(C)(C)C"], "not a valid SMILES"),
        (["--top=3", "--maps"], "--maps excludes"),
        (["--min-similarity=70"], "from 0 to 1"),
        (["--max-distance=1"], "has no coordinates"),
        (["--ring-match=all"], "atoms or bonds"),
    ],
)
def test_bad_searches_are_named(any_command, flags, message):
    status, _, error = any_command("mcs", LIBRARY, *flags)
    assert status and message in " ".join(f"{status} {error}".replace("│", "").split())


def test_a_query_from_coordinates_finds_itself_among_smiles(command):
    ase.io.write("query.xyz", ase.build.molecule("CH3COOH"))
    status, text, error = command(
        "small.smi", lines("{smiles} {name}"), "--query=query.xyz", "--top=1"
    )
    (row,) = csv.DictReader(io.StringIO(text))
    assert not status and (row["name_j"], row["similarity"]) == ("acetic acid", "1.0")
    assert "query.xyz" in error and "bond orders and hydrogens" in error


def test_poses_and_ring_rules_reach_the_search(command, any_command):
    phenol = Chem.MolFromSmiles("Oc1ccccc1")
    rdDistGeom.EmbedMolecule(phenol := Chem.AddHs(phenol), randomSeed=1)
    phenol = Chem.RemoveHs(phenol)
    flipped = Chem.RenumberAtoms(phenol, [0, 1, 6, 5, 4, 3, 2])
    poses = "".join(f"{Chem.MolToMolBlock(each)}$$$$\n" for each in (phenol, flipped))
    found = json.loads(command("poses.sdf", poses, "--tie-break=rmsd", "--json")[1])
    assert dict(zip(*found["atom_map"], strict=True))[2] == 6
    (row,) = datasets.pairwise("poses.sdf", "close", max_distance=0.1, hydrogens=True)
    assert row["num_atoms"] == 13
    rings = "CCc1ccccc1\nCCC1CCCC1\n"
    for flag, atoms in (
        ("--complete-rings", 3),
        ("--complete-ring-atoms", 2),
        ("--ring-match=bonds", 7),
    ):
        assert json.loads(command("rings.smi", rings, flag, "--json")[1])["num_atoms"] == atoms
