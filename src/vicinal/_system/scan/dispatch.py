"""Chooses the value scan that suits the device of the positions."""

from collections.abc import Callable

from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from . import array_api, cpu, cuda
from .records import ScanInput, ScanResult


def choose_scan(
    framework: Framework, positions: Array
) -> Callable[[Framework, ScanInput], ScanResult]:
    if not is_foreign(positions):
        return cpu.run_scan
    if framework.on_gpu(positions):
        return cuda.run_scan
    return cpu.run_scan if framework.on_host(positions) else array_api.run_scan
