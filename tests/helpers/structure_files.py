"""Structure files that the tests of the command and of the readers share."""

from tests.helpers.support import ROOT
from vicinal._datasets.readers.structure_files import FrameReader, parse_records

SAMPLES = ROOT / "tests/data/structure_files"
WATER = ROOT / "examples/water.extxyz"
TWO_FRAMES = "2\nfirst\nH 0 0 0\nH 0 0 1\n3\n\nO 0 0 0\nH 0 0 1\nH 0 1 0\n"


def read(folder, name, text, file_format=None):
    """The records of a file with this content."""
    (path := folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(parse_records(FrameReader(path, name, file_format)))
