"""The public functions on datasets."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from .._arrays.scalars import as_switch
from ..errors import InputError
from .files import PathTypes, as_paths
from .jobs.job import DatasetJob
from .jobs.neighbors import NeighborJob
from .jobs.query_file import QueryFile
from .jobs.runner import JobRunner
from .jobs.structure_job import ReadOptions
from .jobs.validation import ValidationJob
from .paths import as_path
from .storage.dataset import Dataset

FilePath = str | os.PathLike[str]


def load(path: FilePath) -> Dataset:
    """Open the folder that `neighbors`, `validate`, `pairwise` or the command wrote.

    Other Parquet readers can open the folder too, but they do not notice if it is unfinished.

    Raises:
        InputError: the folder is not a dataset, is not finished, or lacks a shard.

    Examples:
        >>> import ase.build
        >>> from vicinal import datasets
        >>> ase.build.molecule("H2O").write("water.xyz")
        >>> _ = datasets.neighbors("water.xyz", "bonds.parquet", 1.2)
        >>> data = datasets.load("bonds.parquet")
        >>> data.kind, data.summary["pairs"]
        ('neighbors', 4)
    """
    return Dataset(path)


def neighbors(
    files: FilePath | Iterable[FilePath],
    output: FilePath,
    cutoff: float | tuple[float, ...] | None = None,
    *,
    atoms: bool = False,
    properties: Iterable[str] | Mapping[str, str] = (),
    queries: FilePath | None = None,
    format: str | None = None,
    cell: Any = None,
    pbc: Any = None,
    skip_invalid: bool = False,
    client: Any = None,
    shared_files: bool | None = None,
    progress: bool = False,
    **options: Any,
) -> Dataset:
    """Write the neighbor list of every structure in the files.

    The dataset has one row for each structure and cutoff. Its size grows with the cube of the
    cutoff. `half=True` halves it, and `vectors` and `distances` are best left out if you can
    compute them from the positions later.

    Args:
        files: a path or a list of paths: PDB, mmCIF, CIF, GRO, XTC, TRR, DCD, mol2, SD files,
            ASE's SQLite and LMDB databases, or any format that ASE reads. Here and for `output`, a
            path may be a URL such as `s3://bucket/train.extxyz`.
        output: the folder to write. If it holds an unfinished run of this job, that is resumed.
        cutoff: a length in Å, or a tuple of lengths.
        atoms: also store each structure's `numbers`, `positions`, `cell` and `pbc`, and lay the
            rows out for random access. Use it for training; see `vicinal.torch.StructureDataset`.
        properties: also store some of `"energy"`, `"forces"` and `"stress"`, and the atoms. If
            the files have other keys for them, pass a dict like `{"energy": "REF_energy"}`. A
            structure that lacks one is a bad record.
        queries: a file whose atoms are the rows, with one frame for all structures or one for each.
        format: a suffix such as `"pdb"`, or ASE's name for the format. Pass it if the names of the
            files do not show it.
        cell: replaces the cell of every structure: 3 lengths, 3 lengths and 3 angles in degrees,
            or 3 vectors as rows. The atoms do not move. A structure with no periodic axis becomes
            periodic, unless `pbc` says otherwise.
        pbc: replaces the periodic axes of every structure: one bool, or three.
        skip_invalid: leave out bad records and list them in the result's `skipped`. By default
            the first one raises.
        client: a `dask.distributed.Client`, whose workers then do the work. They need vicinal.
        shared_files: whether the workers read the files and write the shards themselves. By
            default they do if they can reach them. `True` raises if they cannot, which is wise
            for a large cluster. With `False`, all data passes through this process.
        progress: whether to show a progress bar on standard error.
        **options: `half`, `self_pairs`, `sort`, `vectors`, `distances`, `nearest`,
            `tie_tolerance` and `method` are those of `neighbor_list`.
            `radii` replaces `cutoff` by this factor times the sum of two covalent radii; 1.2 finds
            bonds. `pair_cutoffs` is like `{("O", "H"): 1.2}`, and `cutoff` then applies to all
            other pairs. `targets` holds element symbols, or indices within each structure, and
            `exclude` holds pairs of such indices.

    Raises:
        InputError: an argument or a record cannot be used, or `output` holds a different job.

    Examples:
        >>> import ase.build
        >>> import ase.io
        >>> from vicinal import datasets
        >>> ase.io.write("metals.extxyz", [ase.build.bulk("Cu"), ase.build.bulk("Fe")])
        >>> data = datasets.neighbors("metals.extxyz", "metals.parquet", 2.7)
        >>> [len(row["i"]) for row in data]
        [12, 8]
    """
    query_file = None if queries is None else QueryFile(queries)
    for doubt in () if query_file is None else query_file.doubts:
        warnings.warn(str(doubt), stacklevel=2)
    options |= {"atoms": atoms, "properties": properties}
    job = NeighborJob(cutoff, options, ReadOptions(format, cell, pbc), queries=query_file)
    return _write(job, files, output, skip_invalid, client, shared_files, progress)


def validate(
    files: FilePath | Iterable[FilePath],
    output: FilePath,
    *,
    length_unit: str = "angstrom",
    overlap: bool | float = True,
    format: str | None = None,
    cell: Any = None,
    pbc: Any = None,
    skip_invalid: bool = False,
    client: Any = None,
    shared_files: bool | None = None,
    progress: bool = False,
) -> Dataset:
    """Write one row for every problem that `vicinal.validate` finds in the files' structures.

    Run it once before training on a dataset. `summary["invalid"]` counts the structures that have
    an error, and each row gives the `file`, `frame` and `line` of its structure.

    The arguments that are not listed here are those of `neighbors`.

    Args:
        length_unit: the unit of the lengths as they are read from the files.
        overlap: warn of atoms that are closer than this length. `True` means 0.5 Å. `False` leaves
            the check out, which saves a neighbor search.

    Examples:
        >>> import ase.io
        >>> from vicinal import datasets
        >>> dimers = [ase.Atoms("H2", [[0, 0, 0], [0, 0, d]]) for d in (0.74, 0.1)]
        >>> ase.io.write("dimers.xyz", dimers)
        >>> problems = datasets.validate("dimers.xyz", "problems.parquet")
        >>> [(row["frame"], row["code"]) for row in problems]
        [(1, 'overlap')]
    """
    job = ValidationJob(length_unit, overlap, ReadOptions(format, cell, pbc))
    return _write(job, files, output, skip_invalid, client, shared_files, progress)


def pairwise(
    files: FilePath | Iterable[FilePath],
    output: FilePath,
    *,
    query: FilePath | None = None,
    min_similarity: float | None = None,
    top_k: int | None = None,
    smarts: bool = False,
    timeout: float | None = None,
    device: str = "cpu",
    method: str = "auto",
    format: str | None = None,
    column: str | int | None = None,
    name_column: str | int | None = None,
    hydrogens: bool = False,
    skip_invalid: bool = False,
    client: Any = None,
    shared_files: bool | None = None,
    progress: bool = False,
    **rules: Any,
) -> Dataset:
    """Write one row for every pair of the files' molecules, as `mcs.pairwise` compares them.

    With `min_similarity` or `top_k`, only the hits are written.

    For a diverse library, set a `timeout`, because a few pairs can take far longer than all the
    others. A pair that timed out has `optimal` false. SMILES and SD files need the `mcs` extra.

    If such files are mixed with files of coordinates, the molecules are compared without bond
    orders, and without hydrogens unless you ask for them. The result's `doubts` say so.

    The arguments that are not listed here are those of `mcs.pairwise` and of `neighbors`.

    Args:
        files: tables of SMILES, SD files, or structure files.
        query: a SMILES or a file of molecules. Each of these, as `i`, is then compared with each
            molecule of the `files`, as `j`.
        smarts: also write the SMARTS pattern of each pair. This takes extra time.
        format: `"smi"`, `"csv"`, `"sdf"` or a structure format, if the names do not show it.
        column: the heading of the SMILES, or the number of their column from 1. By default it is
            guessed from the first lines.
        name_column: the heading or the number of the column with the names, or the field of an SD
            file that holds them. By default a table's is guessed, and an SD record's title is used.
        hydrogens: also match the hydrogens of SMILES and SD files.

    Examples:
        >>> from pathlib import Path
        >>> from vicinal import datasets
        >>> _ = Path("alcohols.smi").write_text("CCO ethanol\\nCCCO propanol\\n")
        >>> (row,) = datasets.pairwise("alcohols.smi", "similar.parquet")
        >>> row["name_i"], row["name_j"], row["num_atoms"]
        ('ethanol', 'propanol', 3)
    """
    from .._mcs.api import read_selection
    from .jobs.molecule_input import MoleculeInput
    from .jobs.pairwise import PairwiseJob
    from .readers.molecule_files import MoleculeReadOptions

    column, name_column = (None if each is None else str(each) for each in (column, name_column))
    read_options = MoleculeReadOptions(
        format, column, as_switch("hydrogens", hydrogens), name_column
    )
    paths = as_paths(files)
    source = MoleculeInput(paths, read_options, rules, query)
    job = PairwiseJob(
        source, timeout, method, device, smarts, read_selection(min_similarity, top_k)
    )
    return _write(job, paths, output, skip_invalid, client, shared_files, progress)


def _write(
    job: DatasetJob,
    files: Any,
    output: Any,
    skip_invalid: Any,
    client: Any,
    shared: Any,
    progress: Any,
) -> Dataset:
    if not isinstance(output, PathTypes):
        raise InputError(f"output must be the path of a folder, got {output!r}")
    switches = as_switch("skip_invalid", skip_invalid), as_switch("progress", progress)
    shared = None if shared is None else as_switch("shared_files", shared)
    JobRunner(as_paths(files), as_path(output), client, *switches, shared).execute(job)
    return Dataset(output)  # type: ignore[arg-type]
