"""A potential on a GPU: one scan adds up each row, and a tree reduction adds up each system."""

from ...._arrays.device import DeviceArray
from ...core.potential_sums import CELL_GRADIENT, IN_CELL_TOO, WITH_CELL_GRADIENT
from ...inputs.call import Call
from ...inputs.shape_check import read_stand_ins
from ..arguments import ZeroWidthCall, bind
from ..faults import checked_status
from ..launch_plan import LaunchPlan
from ..records import SUM
from ..regions import Regions
from ..scratch import ATOMS
from ..search import CudaSearch
from . import pair_values

_NAN_BYTE = 0xFF


class PotentialPlan(LaunchPlan):
    def __init__(self, call: Call, differentiated: int) -> None:
        self._width = WITH_CELL_GRADIENT if differentiated == IN_CELL_TOO else CELL_GRADIENT
        search = ZeroWidthCall.of(call.arguments, call)
        super().__init__(search, *read_stand_ins(search))
        self.jobs[0]["pair_values.width"] = self._width

    def _own_regions(self) -> Regions:
        return {"pair_values.sums": self._width * ATOMS}


def sum_potential(search: CudaSearch, arrays: dict[str, DeviceArray]) -> None:
    stream, job, atoms = search.stream, search.jobs[0], search.atoms
    for name, array in arrays.items():
        bind(job, f"pair_values.{name}", array.address, array.dtype)
    search.prepare_without_storing()
    if search.launch_plan.check:
        checked_status(search)
    stream.clear(job["pair_values.sums"], 8 * job["pair_values.width"] * atoms, _NAN_BYTE)
    search.scan(job, SUM)
    stream.launch(pair_values.write_atoms, atoms, job)
    job["pair_values.step"] = 1
    while job["pair_values.step"] < atoms:
        stream.launch(pair_values.reduce_sums, atoms, job)
        job["pair_values.step"] *= pair_values.FAN_IN
    stream.launch(pair_values.write_systems, search.systems, job)
