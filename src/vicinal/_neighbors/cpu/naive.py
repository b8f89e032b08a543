"""The naive method: every atom of every image is a site to look at. It builds no index."""

from ..._runtime.compiler import helper, kernel
from .candidates import LARGEST_GROUP, gather_image, open_group
from .state import Job, System, Worker


@helper
def effort(system: System, row_share: float) -> tuple[float, float, float]:
    """The runs, sites and candidates that one row is expected to cost."""
    atoms = float(system.end - system.begin)
    candidates = atoms
    for k in range(3):
        candidates *= 1.0 + 2.0 * system.axes[k].per_unit * (system.axes[k].images > 0)
    runs = system.image_count / max(1.0, min(atoms * row_share, float(LARGEST_GROUP)))
    return runs, runs * atoms, candidates


@kernel
def gather(job: Job, system: System, worker: Worker, limit: int) -> int:
    """Collect the candidates of the next group of rows, which ends where this returns."""
    end = min(limit, worker.next + LARGEST_GROUP)
    open_group(job, system, worker, end)
    images_a, images_b, images_c = (
        system.axes[0].images,
        system.axes[1].images,
        system.axes[2].images,
    )
    for a in range(-images_a, images_a + 1):
        for b in range(-images_b, images_b + 1):
            for c in range(-images_c, images_c + 1):
                gather_image(job, system, worker, system.begin, system.end, (a, b, c))
    return end
