"""What can be computed: lists, matrices, counts, Verlet updates, potentials, and a result's graph.

Each is an `Operation`. It knows its outputs, its backend on each device, and its derivatives. It
knows no framework: a binding takes any operation to one.
"""

from .counting import LengthHistogram, NeighborCount
from .graphs import PairTriplets, ReversePairs
from .inclusive import ListRebuild, MatrixRebuild, PairRefresh
from .operation import Operation
from .potential import PotentialSum
from .search import ListSearch, MatrixSearch
from .verlet import VerletUpdate

# Exported programs store these names.
OPERATIONS: dict[str, type[Operation]] = {
    kind.name: kind
    for kind in (
        *(ListSearch, MatrixSearch, NeighborCount, LengthHistogram),
        *(VerletUpdate, PotentialSum, ReversePairs, PairTriplets),
        *(ListRebuild, MatrixRebuild, PairRefresh),
    )
}
