"""A dataset as PyTorch's loaders want it. `vicinal.torch` exports it."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from .._arrays.scalars import as_count
from ..errors import InputError
from .storage.dataset import Dataset
from .storage.shards import ATOM_COLUMNS, PROPERTY_COLUMNS, has_column

_PAIR_COLUMNS = ("i", "j", "shifts", "vectors", "distances")
_PER_STRUCTURE = ("cell", "pbc", "energy", "stress")
_SHARDS_MIXED = 16  # Their footers all stay in the dataset's cache.


class StructureDataset(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """The structures of a dataset that was written with `atoms=True`, for a `DataLoader`.

    An item is a dict of tensors: `numbers`, `positions`, `cell` and `pbc`; `i`, `j` and `shifts`;
    and whichever of `vectors`, `distances`, `energy`, `forces` and `stress` are stored. Integers
    are int64. It works in the loader's workers, which open the shards themselves.

    Args:
        dataset: a `vicinal.datasets.Dataset`, or the path or URL of one.
        cutoff: which list to read, if the dataset has several.
        pairs: whether to read the lists. Without them, an item is read several times faster.
        dtype: that of the floats.

    Examples:
        >>> import ase.build
        >>> import ase.io
        >>> import torch
        >>> import vicinal.torch
        >>> from vicinal import datasets
        >>> ase.io.write("metals.extxyz", [ase.build.bulk("Cu"), ase.build.bulk("Fe")])
        >>> _ = datasets.neighbors("metals.extxyz", "metals.parquet", 2.7, atoms=True)
        >>> data = vicinal.torch.StructureDataset("metals.parquet")
        >>> (batch,) = torch.utils.data.DataLoader(data, batch_size=2, collate_fn=data.collate)
        >>> batch["numbers"].tolist(), batch["batch_ptr"].tolist(), batch["i"].bincount().tolist()
        ([29, 26], [0, 1, 2], [12, 8])
    """

    def __init__(
        self,
        dataset: Dataset | str | os.PathLike[str],
        cutoff: float | None = None,
        *,
        pairs: bool = True,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        self.dataset = dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
        settings, self._dtype = dataset.settings, dtype
        if not settings.get("atoms"):
            raise InputError(
                f"{dataset.path} holds no atoms", "write it with atoms=True or --atoms"
            )
        if pairs and "queries" in settings:
            raise InputError(f"the rows of {dataset.path} are queries, which it does not hold")
        cutoffs = settings["cutoffs"]
        if cutoff not in cutoffs and (cutoff is not None or (pairs and len(cutoffs) > 1)):
            raise InputError(f"cutoff must be one of the dataset's, {cutoffs}; got {cutoff!r}")
        self._first, self._step = (
            0 if cutoff is None else cutoffs.index(cutoff),
            max(len(cutoffs), 1),
        )
        names = *ATOM_COLUMNS, *PROPERTY_COLUMNS, *(_PAIR_COLUMNS if pairs else ())
        self._columns = tuple(name for name in names if has_column(name, settings))

    def __len__(self) -> int:
        return len(self.dataset) // self._step

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = self.dataset.row(index * self._step + self._first, self._columns)
        dtypes = {"f": self._dtype, "i": torch.int64, "b": torch.bool}
        arrays = {name: np.asarray(value) for name, value in row.items()}
        return {name: torch.from_numpy(a).to(dtypes[a.dtype.kind]) for name, a in arrays.items()}

    @staticmethod
    def collate(items: Sequence[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """Join items into a batch. Pass it to a `DataLoader` as `collate_fn`.

        Atoms and pairs are joined end to end, and `i` and `j` then count through the batch. What
        each structure has once is stacked. `batch_ptr` and `batch_idx` are added.

        Examples:
            >>> import torch
            >>> from vicinal.torch import StructureDataset
            >>> dimer = {"numbers": torch.tensor([1, 1]), "i": torch.tensor([0, 1])}
            >>> StructureDataset.collate([dimer, dimer])["i"].tolist()
            [0, 1, 2, 3]
        """
        batch = {
            name: (torch.stack if name in _PER_STRUCTURE else torch.cat)(
                [each[name] for each in items]
            )
            for name in items[0]
        }
        sizes = torch.tensor([len(each["numbers"]) for each in items])
        batch["batch_ptr"] = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        batch["batch_idx"] = torch.repeat_interleave(sizes)
        for name in batch.keys() & {"i", "j"}:
            counts = torch.tensor([len(each[name]) for each in items])
            batch[name] += batch["batch_ptr"][:-1].repeat_interleave(counts)
        return batch


class ShardSampler(torch.utils.data.Sampler[int]):
    """Shuffles a large `StructureDataset`: its shards, and then the structures of 16 at a time.

    Unlike `shuffle=True`, it does not hold an index for every structure, and the loader does not
    open another shard for each one. In a single process, each pass gives a new order. With several
    ranks, call `set_epoch` on all of them before each pass, as with PyTorch's `DistributedSampler`.

    Args:
        seed: all ranks must have the same one.
        rank: the number of this process, in distributed training.
        world_size: how many ranks there are. They get different structures, and equally many, so
            a pass leaves out fewer than `world_size`.

    Examples:
        >>> import ase.build
        >>> import ase.io
        >>> import vicinal.torch
        >>> from vicinal import datasets
        >>> ase.io.write("copper.extxyz", [ase.build.bulk("Cu")] * 5)
        >>> stored = datasets.neighbors("copper.extxyz", "copper.parquet", 2.7, atoms=True)
        >>> sorted(vicinal.torch.ShardSampler(vicinal.torch.StructureDataset(stored)))
        [0, 1, 2, 3, 4]
    """

    def __init__(
        self, dataset: StructureDataset, seed: int = 0, rank: int = 0, world_size: int = 1
    ) -> None:
        self._ends = dataset.dataset._index.ends // dataset._step
        self._seed, self._epoch = as_count("seed", seed, most=2**64), 0
        self._world_size = as_count("world_size", world_size, 1)
        self._rank = as_count("rank", rank, most=self._world_size - 1)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass: on every rank, or when training is resumed.

        Examples:
            >>> import ase.build
            >>> import ase.io
            >>> import vicinal.torch
            >>> from vicinal import datasets
            >>> ase.io.write("copper.extxyz", [ase.build.bulk("Cu")] * 5)
            >>> stored = datasets.neighbors("copper.extxyz", "copper.parquet", 2.7, atoms=True)
            >>> sampler = vicinal.torch.ShardSampler(vicinal.torch.StructureDataset(stored))
            >>> first = list(sampler)
            >>> sampler.set_epoch(0)
            >>> list(sampler) == first
            True
        """
        self._epoch = as_count("epoch", epoch)

    def __len__(self) -> int:
        return int(self._ends[-1]) // self._world_size

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self._seed, self._epoch])
        # Ranks that advanced by themselves would drift apart if one began an extra pass.
        self._epoch += self._world_size == 1
        shards, seen = random.permutation(len(self._ends) - 1), 0
        for first in range(0, len(shards), _SHARDS_MIXED):
            mixed = shards[first : first + _SHARDS_MIXED]
            indices = np.concatenate([np.arange(*self._ends[k : k + 2]) for k in mixed])
            indices = random.permutation(indices)[: max(len(self) * self._world_size - seen, 0)]
            yield from indices[(self._rank - seen) % self._world_size :: self._world_size].tolist()
            seen += len(indices)
