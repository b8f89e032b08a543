"""Structure files that the tests of the command and of the readers share."""

from tests.helpers.support import ROOT

WATER = ROOT / "examples/water.extxyz"
TWO_FRAMES = "2\nfirst\nH 0 0 0\nH 0 0 1\n3\n\nO 0 0 0\nH 0 0 1\nH 0 1 0\n"
