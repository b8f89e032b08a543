import pytest


@pytest.fixture
def matgl_restored(monkeypatch):
    """Undoes `vicinal.integrations.matgl.install` after the test."""
    from matgl.ext import ase, pymatgen
    from matgl.models import _chgnet, _m3gnet

    for converter in (pymatgen.Structure2Graph, pymatgen.Molecule2Graph, ase.Atoms2Graph):
        monkeypatch.setattr(converter, "get_graph", converter.get_graph)
    monkeypatch.setattr(_m3gnet, "create_line_graph", _m3gnet.create_line_graph)
    monkeypatch.setattr(_chgnet, "create_directed_line_graph", _chgnet.create_directed_line_graph)
