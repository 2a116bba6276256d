"""Time the commands as a user types them, on one core, with an input and one ten times as large."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LENSUTILS = Path(sys.executable).with_name("lensutils")
SCALED_COMMANDS = {
    "`simulate nre`: 1,000 images": "simulate nre --count {n}000 --out r{n}.npz --workers 1",
    "`predict nre` on those": "predict nre r{n}.npz --out rp{n}.npz --workers 1",
    "`audit` of those": "audit rp{n}.npz --truth r{n}.npz",
    "`simulate snpe`: 100 images": "simulate snpe --count {n}00 --out p{n}.npz --workers 1",
    "`predict snpe` on those": "predict snpe p{n}.npz --out pp{n}.npz --workers 1",
    "`audit`: a table of 100,000 lenses": "audit table{n}.csv --prior 0 inf",
    "`inspect`: 300,000 particles": "inspect halo{n}.hdf5",
}
FIXED_COMMANDS = {
    "`--help`": "--help",
    "`new`": "new book",
    "`claims`": "claims",
    "`claims enzi_bias`": "claims enzi_bias",
    "`inspect` of a mock cutout": "inspect lens.fits",
    "`fit` of that cutout": "fit lens.fits --out lens --workers 1",
}


def write_inputs():
    """In a process of its own, since a command inherits its parent's peak memory."""
    import h5py
    import numpy as np

    from lensutils.imaging.cutouts import write_observation
    from lensutils.mocks.analogues import analogue_halo
    from lensutils.mocks.raw_cutouts import simulate_raw_cutout
    from lensutils.mocks.table1 import HALOES
    from lensutils.physics.cosmology import ILLUSTRIS

    rng = np.random.default_rng(2027)
    write_observation("lens.fits", simulate_raw_cutout(rng).observation)
    halo = analogue_halo(HALOES[95], rng)
    for size in 1, 10:
        truth = rng.uniform(size=100_000 * size)
        rows = np.column_stack([truth, rng.normal(truth, 0.2)])
        np.savetxt(f"table{size}.csv", rows, "none,%.5f,%.5f,0.2", header="shift,truth,mean,sigma")
        sampled = halo[rng.integers(len(halo), size=300_000 * size)]
        with h5py.File(f"halo{size}.hdf5", "w") as file:
            header = {"BoxSize": 75e3, "HubbleParam": ILLUSTRIS.h, "Omega0": ILLUSTRIS.Om0}
            file.create_group("Header").attrs.update(header, Redshift=0.2, MassTable=np.zeros(6))
            file["PartType4/Coordinates"] = rng.normal(sampled.positions + 3e4, 0.1)
            file["PartType4/Masses"] = sampled.masses / 1e10 * len(halo) / len(sampled)


def time_command(command):
    start = time.perf_counter()
    process = subprocess.Popen([LENSUTILS, *command.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{time.perf_counter() - start:.3g} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    if sys.argv[1:] == ["inputs"]:
        sys.exit(write_inputs())
    script = Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        subprocess.run([sys.executable, script, "inputs"], check=True)
        print("| Command | | Ten times |\n|---|--:|--:|")
        for label, command in FIXED_COMMANDS.items():
            print(f"| {label} | {time_command(command)} | |", flush=True)
        for label, command in SCALED_COMMANDS.items():
            costs = " | ".join(time_command(command.format(n=size)) for size in (1, 10))
            print(f"| {label} | {costs} |", flush=True)
