"""Running LAMMPS on the same cores, if `lmp` is on the PATH. MPI needs `mpirun` beside it."""

import re
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import ase
import ase.io
import numpy as np

import vicinal

_BARS_PER_EV_AND_CUBIC_ANGSTROM = 1.6021765e6  # as LAMMPS has it
_ROUNDS = 5
_SCRIPT = """
units metal
atom_style {style}
read_data atoms.data
neighbor {skin} bin
neigh_modify every 1 delay 0 check yes
{model}
compute virial all pressure NULL virial
thermo_style custom step pe c_virial[1] c_virial[2] c_virial[3] c_virial[4] c_virial[5] c_virial[6]
thermo_modify format float %.12g
run 0
write_dump all custom forces.txt fx fy fz modify sort id format float %.12g
run {steps}
"""


def step_times(atoms: ase.Atoms, model: str, skin: float, steps: int, expected, error=1e-9) -> dict:
    """Seconds per step with OpenMP and with MPI. LAMMPS sums the energy only at the ends.

    It must find the `expected` energy, forces and virial at the start, to this relative error.
    """
    program, cores = shutil.which("lmp"), str(vicinal.get_num_threads())
    if program is None:
        print("\nLAMMPS is not on the PATH.")
        return {}
    commands = {"OpenMP": [program, "-sf", "omp", "-pk", "omp", cores]}
    if launcher := shutil.which("mpirun", path=Path(program).parent):
        commands["MPI"] = [launcher, "-np", cores, program, "-sf", "opt"]
    style, times = "full" if atoms.has("mol-id") else "atomic", {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ase.io.write(
            folder / "atoms.data",
            atoms,
            "lammps-data",
            atom_style=style,
            velocities=True,
            masses=True,
        )
        script = _SCRIPT.format(style=style, skin=skin, model=model, steps=steps)
        (folder / "script").write_text(script)
        for way, command in commands.items():
            seconds = []
            for _ in range(_ROUNDS):
                done = subprocess.run(
                    [*command, "-in", "script"], cwd=folder, capture_output=True, text=True
                )
                if done.returncode:
                    print(f"\nLAMMPS with {way} failed:\n{done.stdout[-999:]}{done.stderr}")
                    break
                seconds.append(float(re.findall(r"Loop time of (\S+)", done.stdout)[-1]) / steps)
            else:
                found = _first_step(done.stdout, folder, atoms.get_volume())
                for theirs, ours in zip(found, expected, strict=True):
                    np.testing.assert_allclose(theirs, ours, 0, error * np.abs(ours).max())
                times[f"LAMMPS, {way}"] = statistics.median(seconds)
    return times


def _first_step(log: str, folder: Path, volume: float) -> tuple:
    _, energy, *pressure = map(float, re.search(r"c_virial\[6\]\s+(.*)", log)[1].split())
    virial = np.array(pressure)[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]]
    forces = np.loadtxt(folder / "forces.txt", skiprows=9)
    return energy, forces, virial * volume / _BARS_PER_EV_AND_CUBIC_ANGSTROM
