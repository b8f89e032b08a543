"""The rows of a block scan a range of sorted atoms, which it loads into shared memory in tiles."""

from ...._runtime.cuda.intrinsics import BLOCK, shared_tile, sync_block, thread_in_block
from ..phases.row_filter import Row, for_each_image, scan_run
from ..records import CudaJob


def scan_tiles(job: CudaJob, row: Row, begin: int, end: int, found: int) -> int:
    """All threads of a block must pass the same range. Each scans the part in its own system."""
    x, y, z = shared_tile(), shared_tile(), shared_tile()
    sites, k = job.lookup.sites, thread_in_block()
    own_begin, own_end = job.systems.offsets[row.system], job.systems.offsets[row.system + 1]
    for first in range(begin, end, BLOCK):
        if first + k < end:
            x[k], y[k], z[k] = sites.x[first + k], sites.y[first + k], sites.z[first + k]
        sync_block()
        run = (x, y, z), first, max(first, own_begin), min(first + BLOCK, end, own_end)
        if run[2] < run[3]:
            found = for_each_image(job, row, scan_run, run, found)
        sync_block()
    return found
