"""Lets a benchmark of the GPU run in the simulator, which tries its code and times nothing real."""


def add_simulate_option(parser):
    parser.add_argument("--simulate", action="store_true", help="rehearse with no GPU")


def simulate():
    import pytest

    from tests.cuda.simulator import Simulator
    from tests.cuda.simulator.torch_cuda import simulate_torch_cuda

    simulator, patch = Simulator(), pytest.MonkeyPatch()
    simulator.install(patch)
    simulate_torch_cuda(simulator, patch)
