"""Train one small network on scikit-learn's digits: unsharded, data-parallel, tensor-parallel, and both at once.

python examples/parallel_digits.py               # one process plays four ranks
mpiexec -n 4 python examples/parallel_digits.py  # each process plays its own
"""

from collections import Counter

import numpy as np
from sklearn.datasets import load_digits

import eager
from eager import distributed as dist
from eager.distributed import Replicate, Shard

STEPS = 100
NAMES = ["x", "labels", "w1", "b1", "w2", "b2"]


def train(mesh: dist.ProcessMesh, plan: dict[str, list[dist.Placement]]) -> tuple[list[float], float, Counter[str]]:
    """The losses, the accuracy on held-out digits, and a step's collectives. ``plan`` shards tensors by name."""
    images, digits = load_digits(return_X_y=True)
    rng = eager.random.default_rng(0)
    start = [rng.normal(0, 0.1, (64, 50)), eager.zeros(50), rng.normal(0, 0.1, (50, 10)), eager.zeros(10)]
    tensors = [eager.array(images[:1500] / 16), eager.array(np.eye(10)[digits[:1500]]), *map(eager.Parameter, start)]
    x, labels, *weights = [
        dist.shard_tensor(tensor, mesh, plan[name]) if name in plan else tensor
        for name, tensor in zip(NAMES, tensors, strict=True)
    ]
    w1, b1, w2, b2 = weights

    # From here on nothing knows of the sharding.
    def logits(x: eager.Tensor) -> eager.Tensor:
        return eager.tanh(x @ w1 + b1) @ w2 + b2

    def loss() -> eager.Tensor:
        z = logits(x)
        z = z - eager.stop_gradient(z.max(1, keepdims=True))
        return (eager.log(eager.exp(z).sum(1)) - (z * labels).sum(1)).mean()

    losses = []
    for _ in range(STEPS):
        with eager.profile() as step:
            value, gradients = eager.value_and_grad(loss, None, weights=weights)()
            for weight, gradient in zip(weights, gradients, strict=True):
                weight -= 0.5 * gradient
        losses.append(value.item())
    accuracy = (logits(eager.array(images[1500:] / 16)).argmax(1) == digits[1500:]).mean().item()
    return losses, accuracy, Counter(event.name for event in step.events if event.name.startswith(("all_", "reduce_")))


def main() -> None:
    ranks = np.arange(dist.get_world_size() if dist.get_world_size() > 1 else 4)
    line, plane = dist.ProcessMesh(ranks), dist.ProcessMesh(ranks.reshape(2 - len(ranks) % 2, -1), ["data", "model"])
    by_example: dict[str, list[dist.Placement]] = {"x": [Shard(0)], "labels": [Shard(0)]}
    by_unit: dict[str, list[dist.Placement]] = {"w1": [Shard(1)], "b1": [Shard(0)], "w2": [Shard(0)]}
    runs = {
        "unsharded": (line, {}),
        "data-parallel": (line, by_example),
        "tensor-parallel": (line, by_unit),
        "both": (plane, by_example | {name: [Replicate(), *each] for name, each in by_unit.items()}),
    }
    expected = None
    for name, (mesh, plan) in runs.items():
        losses, accuracy, collectives = train(mesh, plan)
        expected = expected or losses
        eager.testing.assert_allclose(losses, expected)
        if dist.get_rank() == 0:
            progress = f"loss {losses[0]:.6f} to {losses[-1]:.6f}, accuracy {accuracy:.1%}"
            print(f"{name:<16} {progress}, a step takes {dict(collectives)}")


if __name__ == "__main__":
    main()
