"""Times each piece of work beside its fastest peer, in one process, and prints a table.

python -m benchmarks [--only PART ...] [--scan PATH] [--photo PATH] [--paper_workdir DIR] [--jobs N]
"""

import argparse
import functools
import os
import sys
from collections.abc import Callable

import jax
import numpy as np
import torch

import retina_jax
from benchmarks import analysis, fovea, fundus, kernels, networks, retina, workers
from benchmarks.table import HEADER, peak_per_second, row
from benchmarks.torch_networks import DEVICE, DTYPE
from retina_jax.datasets.oct_simulator.imaging import simulate_volume

_GPU_BYTES_A_JOB = 5e9


def parts(arguments: argparse.Namespace) -> dict[str, Callable[[], None]]:
    """The slowest to compile come first."""

    @functools.cache
    def volume() -> retina_jax.OctVolume:
        return retina_jax.read_oct(arguments.scan) if arguments.scan else simulate_volume(0).volume

    return {
        **{
            f"{name}_{part}": functools.partial(work, pair)
            for name, pair in networks.PAIRS.items()
            for part, work in networks.PARTS.items()
        },
        "shipped": lambda: retina.shipped(volume()),
        "fovea": lambda: fovea.predict(volume(), arguments.paper_workdir),
        "fovea_sizes": fovea.other_sizes,
        "fovea_training": fovea.train,
        "analysis": lambda: row(
            "`analyze`, file to row and pictures; peer runs paper 1's dense pass alone",
            analysis.warm_cost(volume()),
            fovea.papers_method_seconds(volume()),
        ),
        "classical": lambda: retina.classical(volume()),
        "smoothing": kernels.smooth,
        "draw": kernels.draw,
        "photographs": lambda: fundus.photographs(arguments.photo),
        "bootstrap": fundus.bootstrap,
    }


def default_jobs() -> int:
    if DEVICE == "cpu":
        return 1
    memory = torch.cuda.get_device_properties(0).total_memory
    return max(1, min(os.cpu_count() or 1, int(memory // _GPU_BYTES_A_JOB)))


def print_header() -> None:
    device = jax.devices()[0].device_kind
    print(f"JAX {jax.__version__} on {device}, PyTorch {torch.__version__} on {DEVICE} in {DTYPE}")
    for kind in "float32", "bfloat16", "int8":
        print(f"Peak in {kind}: {peak_per_second(np.dtype(kind)) / 1e9:,.0f} billion operations/s")
    print(f"\n{HEADER}", flush=True)


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs the GPU's memory too.
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    work = parts(arguments := argparse.Namespace())
    parser.add_argument("--only", nargs="+", choices=list(work), default=list(work))
    parser.add_argument("--scan", help="a volume to time; by default a simulated 49 × 496 × 512")
    parser.add_argument("--photo", help="a JPEG to time; by default a simulated 2576 × 1934")
    parser.add_argument("--paper_workdir", help="a fovea:paper run, at any width up to 1")
    parser.add_argument("--jobs", type=int, default=default_jobs(), help="parts to run at once")
    parser.parse_args(namespace=arguments)
    if not workers.is_worker():
        print_header()
    if arguments.jobs == 1:
        for name in arguments.only:
            work[name]()
        return
    command = sys.executable, "-m", "benchmarks", *sys.argv[1:], "--jobs=1", "--only"
    failed = []
    for result in workers.run([(*command, name) for name in arguments.only], arguments.jobs):
        print(result.stdout, end="", flush=True)
        failed += [result.args[-1]] * bool(result.returncode)
    if failed:
        sys.exit(f"These parts failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
