"""Train a small AlexNet-style network, with local response normalisation, on scikit-learn's digits.

python examples/digits.py --plot digits.png
python examples/digits.py --device opencl
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import eager
from eager import nn, ops, optim

BATCH = 64


def alexnet() -> nn.Cell:
    def stage(inputs: int, outputs: int) -> nn.Cell:
        return nn.SequentialCell(
            nn.Conv2d(inputs, outputs, 3, padding="same", weight_init="he_normal"),
            nn.ReLU(),
            nn.LRN(depth_radius=2, bias=1.0, alpha=0.02, beta=0.75),
            nn.MaxPool2d(3, stride=2, padding=1),
        )

    return nn.SequentialCell(
        stage(1, 16),
        stage(16, 32),
        nn.Flatten(),
        nn.Dense(32 * 2 * 2, 128, weight_init="he_normal", activation="relu"),
        nn.Dropout(0.25),
        nn.Dense(128, 10),
    )


def train(epochs: int) -> tuple[list[float], list[float]]:
    """Each epoch's mean loss, and the accuracy on held-out digits after it."""
    pixels, digits = load_digits(return_X_y=True)
    pixels = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    parts = train_test_split(pixels, digits, test_size=0.25, stratify=digits, random_state=0)
    images, held_images, labels, held_labels = map(eager.array, parts)
    steps = len(images) // BATCH
    net = alexnet()
    optimizer = optim.AdamW(net.trainable_params(), optim.CosineDecay(5e-3, epochs * steps))

    def loss(rows: eager.Tensor) -> eager.Tensor:
        return ops.cross_entropy(net(images[rows]), labels[rows])

    @eager.jit
    def step(rows: eager.Tensor) -> Any:
        value, gradients = eager.value_and_grad(loss, None, weights=optimizer.parameters)(rows)
        optimizer(gradients)
        return value

    losses, accuracies = [], []
    for _ in (progress := trange(epochs, unit="epoch")):
        net.set_train(True)
        batches = eager.random.permutation(len(images))[: steps * BATCH].reshape(steps, BATCH)
        losses.append(eager.stack([step(rows) for rows in batches]).mean().item())
        net.set_train(False)
        accuracies.append((net(held_images).argmax(1) == held_labels).mean().item())
        progress.set_postfix_str(f"loss {losses[-1]:.3f}, accuracy {accuracies[-1]:.1%}", refresh=False)
    return losses, accuracies


def plot(path: Path, losses: list[float], accuracies: list[float]) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    epochs = range(1, len(losses) + 1)
    left.semilogy(epochs, losses, ".-")
    left.set(xlabel="epoch", ylabel="training loss")
    right.plot(epochs, accuracies, ".-")
    right.set(xlabel="epoch", ylabel="held-out accuracy")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", help="cpu, gpu, opencl or opencl:N")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="save the learning curves in this file")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    eager.random.seed(options.seed)
    start = time.perf_counter()
    with eager.default_device(options.device) as device:
        losses, accuracies = train(options.epochs)
    print(f"held-out accuracy {accuracies[-1]:.1%} on {device} in {time.perf_counter() - start:.1f} s")
    if options.plot:
        plot(options.plot, losses, accuracies)


if __name__ == "__main__":
    main()
