import platform
import sys

import numpy as np

import eager
from benchmarks import (
    cliffs,
    control,
    device,
    first_step,
    gradients,
    graph,
    harness,
    large,
    layers,
    machine,
    mapped,
    networks,
    science,
    scipy_calls,
    sharding,
    small,
    sweep,
)

SECTIONS = {
    "small": small.operations,
    "sweep": sweep.sweep,
    "import": small.start_up,
    "chain": gradients.tanh_chain,
    "ode": gradients.ode,
    "per-example": gradients.per_example,
    "cliffs": cliffs.cliffs,
    "weibull": science.weibull_fit,
    "scipy": scipy_calls.with_derivatives,
    "scipy-plain": scipy_calls.on_plain_tensors,
    "lrn": large.lrn,
    "assign": large.assign,
    "jit": graph.jit,
    "fuse": graph.fuse,
    "writes": control.writes,
    "loops": control.loops,
    "capture": control.capture,
    "machine": machine.machine_code,
    "mlp": networks.small_network,
    "alexnet": networks.alexnet_block,
    "exchange": networks.exchange,
    "resnet": networks.resnet,
    "conv": layers.convolutions,
    "functions": layers.functions,
    "vision": layers.vision,
    "sequences": layers.sequences,
    "decoding": layers.decoding,
    "device": device.opencl,
    "first-step": first_step.first_step,
    "mapped": mapped.one_kernel,
    "mpi": sharding.mpi,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"unknown sections {sorted(unknown)}; choose from {list(SECTIONS)}")
    print(
        f"eager {eager.__version__}, NumPy {np.__version__}, Python {platform.python_version()}, "
        f"{platform.machine()}, {harness.CPUS} CPUs. Times are ours / the peer's."
    )
    for name in names or SECTIONS:
        print(f"\n{name}")
        SECTIONS[name]()
    print(f"\nMissed: {'; '.join(harness.misses)}" if harness.misses else "\nEvery target that ran was met.")


if __name__ == "__main__":
    main(sys.argv[1:])
