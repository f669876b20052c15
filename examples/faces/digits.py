"""Writes scikit-learn's 1,797 handwritten digits into a folder, in the format and the size of MNIST's files."""

import gzip
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits


def write(folder: Path) -> None:
    digits = load_digits()
    images = np.pad(np.kron(digits.images * 15, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)])
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in {"train": slice(1400), "t10k": slice(1400, 1700)}.items():
        for kind, array in {"images-idx3": images[part], "labels-idx1": digits.target[part]}.items():
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content = header + array.astype(np.uint8).tobytes()
            (folder / f"{name}-{kind}-ubyte").write_bytes(content)
            (folder / f"{name}-{kind}-ubyte.gz").write_bytes(gzip.compress(content))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
