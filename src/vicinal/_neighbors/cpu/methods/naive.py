"""The naive method: every atom of every image is tested. It does not sort the atoms."""

from ...._runtime.numba.compiler import helper, kernel
from ..access import atom_count
from ..records import CpuJob, SystemRecord, Worker
from .candidates import LARGEST_GROUP, begin_group, gather_image


@helper
def estimate_work(system: SystemRecord, rows_per_atom: float) -> tuple[float, float, float]:
    """The runs, sites and candidates that one row is expected to cost."""
    atoms = atom_count(system)
    candidates = atoms
    for k in range(3):
        candidates *= 1.0 + 2.0 * system.axes[k].per_unit * (system.axes[k].images > 0)
    runs = system.image_count / max(1.0, min(atoms * rows_per_atom, float(LARGEST_GROUP)))
    return runs, runs * atoms, candidates


@kernel
def gather(job: CpuJob, system: SystemRecord, worker: Worker, limit: int) -> int:
    """Collect the candidates of the next group of rows. Returns the group's end in the queue."""
    end = min(limit, worker.next + LARGEST_GROUP)
    begin_group(job, system, worker, end)
    images_a = system.axes[0].images
    images_b = system.axes[1].images
    images_c = system.axes[2].images
    for a in range(-images_a, images_a + 1):
        for b in range(-images_b, images_b + 1):
            for c in range(-images_c, images_c + 1):
                gather_image(job, system, worker, system.begin, system.queries_begin, (a, b, c))
    return end
