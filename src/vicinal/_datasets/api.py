"""The public functions on datasets."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._arrays.scalars import as_switch
from ..errors import InputError
from .files import as_paths
from .loader import Dataset
from .neighbors import NeighborJob
from .running import Job, Run
from .validation import ValidationJob

Name = str | os.PathLike[str]


def load(path: Name) -> Dataset:
    """Open the folder that a job wrote.

    Raises:
        InputError: it is no dataset, is not finished, or lacks a shard.
    """
    return Dataset(path)


def neighbors(
    files: Name | Iterable[Name],
    output: Name,
    cutoff: float | tuple[float, ...] | None = None,
    *,
    format: str | None = None,
    skip_invalid: bool = False,
    client: Any = None,
    progress: bool = False,
    **options: Any,
) -> Dataset:
    """Write the neighbor list of every structure in the files.

    Args:
        files: any that ASE reads.
        output: the folder to make, or to finish.
        cutoff: a length, or a tuple of them.
        format: ASE's name for the format, where the files' names do not tell.
        skip_invalid: leave out bad records, which the result's `skipped` lists, and do not raise.
        client: a `dask.distributed.Client` whose workers do the work.
        progress: whether to show a progress bar, on standard error.
        options: `half`, `self_pairs`, `sort`, `vectors`, `distances`, `nearest`, `tie_tolerance`
            and `method`, as for `neighbor_list`; `radii`, a factor on covalent radii, in the place
            of `cutoff`; `pair_cutoffs`, such as `{("O", "H"): 1.2}`, with `cutoff` for any other
            pairs; `targets`, element symbols or indices within each structure; and `exclude`,
            pairs of such indices.
    """
    return _write(
        NeighborJob(cutoff, options, format), files, output, skip_invalid, client, progress
    )


def validate(
    files: Name | Iterable[Name],
    output: Name,
    *,
    length_unit: str = "angstrom",
    overlap: bool | float = True,
    format: str | None = None,
    skip_invalid: bool = False,
    client: Any = None,
    progress: bool = False,
) -> Dataset:
    """Write a row for every problem that `vicinal.validate` finds in the files' structures.

    The arguments are those of that function and of `neighbors`.
    """
    job = ValidationJob(length_unit, overlap, format)
    return _write(job, files, output, skip_invalid, client, progress)


def pairwise(
    files: Name | Iterable[Name],
    output: Name,
    *,
    smarts: bool = False,
    timeout: float | None = None,
    device: str = "cpu",
    method: str = "auto",
    format: str | None = None,
    column: str | int | None = None,
    hydrogens: bool = False,
    skip_invalid: bool = False,
    client: Any = None,
    progress: bool = False,
    **rules: Any,
) -> Dataset:
    """Write a row for every pair of the files' molecules, as `mcs.pairwise` compares them.

    The other arguments are those of that function and of `neighbors`.

    Args:
        files: tables of SMILES, SD files, or any that ASE reads.
        smarts: also write each pair's pattern.
        column: the heading of the SMILES, or the number of their column from 1.
        hydrogens: match the hydrogens of SMILES and SD files too.
    """
    from .molecule_files import Reading
    from .pairwise import PairwiseJob

    how = Reading(
        format, None if column is None else str(column), as_switch("hydrogens", hydrogens)
    )
    job = PairwiseJob(how, timeout, method, device, smarts, rules)
    return _write(job, files, output, skip_invalid, client, progress)


def _write(
    job: Job, files: Any, output: Any, skip_invalid: Any, client: Any, shown: Any
) -> Dataset:
    if not isinstance(output, str | os.PathLike):
        raise InputError(f"output must be the path of a folder, got {output!r}")
    switches = as_switch("skip_invalid", skip_invalid), as_switch("progress", shown)
    Run(as_paths(files), Path(output), client, *switches).execute(job)
    return Dataset(output)
