"""Version 0.1 pickled Tensor's unbound methods by their private modules' names."""

import subprocess
import sys

RELEASED = {
    "eager.api.flat element": "_element",
    "eager.api.methods numpy": "numpy",
    "eager.api.numpy_methods clip": "clip",
    "eager.api.pickling reduce": "__reduce__",
    "eager.api.printing text": "_text",
    "eager.api.protocols _array": "__array__",
}


def test_those_pickles_load_in_a_process_that_has_imported_nothing():
    pickles = {name: "c{}\n{}\n.".format(*path.split()).encode() for path, name in RELEASED.items()}
    code = (
        f"import pickle; found = {{name: pickle.loads(data) for name, data in {pickles}.items()}}; import eager\n"
        "print(*[name for name, method in found.items() if method is getattr(eager.Tensor, name)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == list(RELEASED.values())
