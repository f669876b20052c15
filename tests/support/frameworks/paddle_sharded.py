"""Training loops on a mesh of two ranks, each against the same loop unsharded. It runs alone or under mpiexec."""

import numpy as np
import paddle
import paddle.distributed as dist
from paddle import nn

MESH = dist.ProcessMesh([0, 1], dim_names=["x"])
PLANS = ("data", "loader", "stage1", "tensor")


def network():
    net, rng = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3)), np.random.default_rng(0)
    for each in net.parameters():
        each.set_value(rng.normal(size=each.shape).astype("float32"))
    return net


def prepared(plan):
    net, rng = network(), np.random.default_rng(1)
    data = paddle.io.TensorDataset([rng.normal(size=(13, 4)).astype("float32"), rng.integers(0, 3, (13, 1))])
    loader = paddle.io.DataLoader(data, batch_size=5)
    if plan == "tensor":
        net[0].weight = dist.shard_tensor(net[0].weight, MESH, [dist.Shard(1)])
        net[0].bias = dist.shard_tensor(net[0].bias, MESH, [dist.Shard(0)])
        net[2].weight = dist.shard_tensor(net[2].weight, MESH, [dist.Shard(0)])
    elif plan in ("loader", "stage1"):
        net, loader = dist.shard_layer(net, MESH), dist.shard_dataloader(loader, MESH, shard_dims="x")
    optimizer = paddle.optimizer.AdamW(0.05, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    if plan is not None:
        optimizer = dist.shard_optimizer(optimizer, dist.ShardingStage1("x", MESH) if plan == "stage1" else None)
    return net, optimizer, loader


def epoch(plan, net, optimizer, loader):
    losses = []
    for x, labels in loader():
        x = dist.shard_tensor(x, MESH, [dist.Shard(0)]) if plan == "data" else x
        loss = nn.functional.cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    return np.concatenate([losses, *[each.numpy().ravel() for each in net.parameters()]])


def check(plan):
    plain, sharded = prepared(None), prepared(plan)
    for _ in range(2):
        np.testing.assert_allclose(epoch(plan, *sharded), epoch(None, *plain), 1e-4, 1e-5)
    return sharded


if __name__ == "__main__":
    for each in PLANS:
        check(each)
    print(f"rank {dist.get_rank()} agrees")
