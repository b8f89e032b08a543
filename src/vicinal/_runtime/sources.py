"""The package's source files as they were at its import, which is the code that is running.

The files may change while a process lives, as in a `git pull`. `vicinal` imports this module
first, so that no change can come between loading a module and noting the state of its file.
"""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_Stamps = dict[str, tuple[int, int]]


def _stamps(folder: str = "") -> _Stamps:
    """The time of the last change and the size of each source file, by its path in the package."""
    stamps: _Stamps = {}
    try:
        for entry in list(os.scandir(PACKAGE / folder)):
            if entry.name.endswith(".py") and entry.is_file():
                status = entry.stat()
                stamps[folder + entry.name] = status.st_mtime_ns, status.st_size
            elif entry.name != "__pycache__" and entry.is_dir():
                stamps |= _stamps(f"{folder}{entry.name}/")
    except OSError:  # it is being replaced; the missing files count as changed
        pass
    return stamps


_at_import = _stamps()


def paths(ignored_folders: tuple[str, ...]) -> list[Path]:
    return [PACKAGE / name for name in sorted(_outside(_at_import, ignored_folders))]


def are_unchanged(ignored_folders: tuple[str, ...]) -> bool:
    return _outside(_stamps(), ignored_folders) == _outside(_at_import, ignored_folders)


def _outside(stamps: _Stamps, folders: tuple[str, ...]) -> _Stamps:
    return {name: stamp for name, stamp in stamps.items() if name.partition("/")[0] not in folders}
