"""Finding the systems of a Verlet list that need a rebuild. `update.py` launches these kernels."""

from ...._runtime.cuda.intrinsics import (
    strided,
    thread_count,
    thread_index,
)
from ...core.verlet_criterion import (
    NEEDS_REBUILD,
    VALID,
)
from ..access import integer, read_flag, set_integer, system_at
from ..lanes import whole_batch
from ..phases.survey import survey_of
from ..records import (
    ANY_NEEDS_REBUILD,
    FAULT,
    FIRST_BAD_INPUT,
    SEARCHED,
    CudaJob,
)
from .scan import atom_status, cell_status


def _flag_rebuild(job: CudaJob, system: int) -> None:
    job.verlet.statuses[system] = NEEDS_REBUILD
    job.status[ANY_NEEDS_REBUILD] = 1


def check_cells(job: CudaJob) -> None:
    """Flag the systems that are faulty, forced, not built yet, or strained too far.

    Each thread goes on with the systems that it has surveyed. Only flagged ones stay searched.
    """
    survey_of(job, whole_batch(job))
    systems, state = job.systems, job.verlet
    for system in strided(thread_index(), job.batch.systems, thread_count()):
        faulty = job.status[FIRST_BAD_INPUT] or integer(systems, system, FAULT)
        if (
            faulty
            or read_flag(state.force, system)
            or not state.ranges.valid[system]
            or (integer(systems, system, SEARCHED) and cell_status(job, system) != VALID)
        ):
            _flag_rebuild(job, system)
        else:
            state.statuses[system] = VALID
            set_integer(systems, system, SEARCHED, 0)


def check_displacements(job: CudaJob) -> None:
    """Flag the systems in which an atom has moved too far."""
    for grouped_index in strided(thread_index(), job.batch.atoms, thread_count()):
        system = system_at(job, grouped_index)
        if (
            job.verlet.statuses[system] == VALID
            and atom_status(job, system, grouped_index)[0] != VALID
        ):
            _flag_rebuild(job, system)
            set_integer(job.systems, system, SEARCHED, 1)
