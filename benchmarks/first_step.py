"""What a network's first step on a device spends on building kernels, with empty caches and then with full ones."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import eager
from benchmarks.harness import verdict

_CACHES = ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "EAGER_CACHE_DIR")
_NETWORKS = {
    "two dense layers": "nn.Dense(64, 128), nn.ReLU(), nn.Dense(128, 10)",
    "convolution, norm, pool": "nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten(), "
    "nn.Dense(72, 10)",
}
_SHAPES = (32, 64), (32, 1, 8, 8)

# The clock counts every thread, and the linkers that the driver starts.
_FIRST_STEP = """
import os
import numpy as np
import eager
from eager import nn, ops, optim
from eager._core.device import backend, device_number

driver, rng = backend(device_number("opencl")), np.random.default_rng(0)
start = sum(os.times()[:4])
with eager.default_device("opencl"):
    net = nn.SequentialCell({layers})
    net.set_train()
    x, labels = eager.array(rng.standard_normal({shape}, "f4")), eager.array(rng.integers(0, 10, 32))
    opt = optim.Adam(net.trainable_params())
    opt(eager.grad(lambda: ops.cross_entropy(net(x), labels), None, weights=opt.parameters)())
    eager.synchronize()
end = sum(os.times()[:4])
print(end - start, end, driver.builds)
"""


def first_step() -> None:
    if len(eager.devices()) == 1:
        print("  (there is no OpenCL driver, so these rows are left out)")
        return
    for (name, layers), shape in zip(_NETWORKS.items(), _SHAPES, strict=True):
        command = [sys.executable, "-c", _FIRST_STEP.format(layers=layers, shape=shape)]
        with tempfile.TemporaryDirectory() as folder:
            settings = os.environ | dict.fromkeys(_CACHES, folder)
            for work, most in ((f"first step: {name}", 8), ("  and in a second process", 1)):
                printed = subprocess.check_output(command, env=settings, cwd=Path(__file__).parents[1])
                step, whole, programs = map(float, printed.split())
                figure = f"{step:.2f} CPU-s for {programs:.0f} programs; {whole:.2f} with the imports"
                verdict(work, figure, f"< {most} s", step < most)
