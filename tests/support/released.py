"""Pickles all that a release offers, with what each thing then does: ``python released.py FILE``, on that release.

Each of ``USES`` is tried on a new copy of each object, and those that work are kept. tests/project/test_release.py
repeats them. So this file may use only what the oldest release has, and a use may never change.
"""

import copy
import functools
import importlib
import inspect
import itertools
import lzma
import pickle
import sys
import warnings

import numpy as np

import eager
import eager.numpy
from eager import distributed, nn, optim, stats
from eager.compat import mindspore, paddle


def numbers(*shape, dtype="f4"):
    return (np.arange(np.prod(shape, dtype=int)) * 0.618 % 1 + 0.1).reshape(shape).astype(dtype)


def tensor_for(item, data):
    """A tensor of the library that the item is from."""
    home = getattr(item, "__module__", None) or ""
    return (paddle.to_tensor if "paddle" in home else mindspore.Tensor if "mindspore" in home else eager.array)(data)


def called(*operands):
    return lambda f: f(*[tensor_for(f, x) for x in operands])


def weight_gradients(*shape):
    def use(cell):
        x = tensor_for(cell, numbers(*shape))
        return eager.grad(lambda: (cell(x) ** 2).sum(), None, weights=cell.trainable_params())()

    return use


def stepped(optimizer):
    optimizer(tuple(tensor_for(optimizer, numbers(*each.shape)) for each in optimizer.parameters))
    return list(optimizer.parameters)


def written(x):
    x[...] = 1
    return x


USES = {
    "value": lambda x: x if isinstance(x, eager.Tensor | tuple) else x.args,
    "sum": lambda x: x + x,
    "write": written,
    "parameter": lambda x: (x.name, x.requires_grad),
    "placements": lambda x: str(x.placements if x.is_dist() else x.nothing),
    "fields": lambda x: x._asdict(),
    "number": lambda f: f(7),
    "matrix": called(numbers(2, 2)),
    "image": called(numbers(2, 2, 4, 4)),
    "indices": called(np.array([1, 0])),
    "pair": called(numbers(2, 2), numbers(2, 2).T),
    "labels": called(numbers(2, 2), np.array([1, 0])),
    "evaluation": lambda cell: called(numbers(2, 2, 4, 4))(cell.set_train(False)),
    "compiled": lambda cell: eager.jit(cell.set_train())(tensor_for(cell, numbers(2, 2, 4, 4))),
    "dense gradients": weight_gradients(2, 2),
    "image gradients": weight_gradients(2, 2, 4, 4),
    "state": lambda x: x.state_dict(),
    "step": stepped,
    "initial": lambda init: nn.initializer(init, (2, 2)),
    "draw": lambda generator: generator.normal(size=3),
    "density": lambda law: law.logpdf(numbers(2)),
    "mass": lambda law: law.pmf(2),
    "mesh": lambda mesh: distributed.shard_tensor(numbers(4, 2), mesh, [distributed.Shard(0)] * mesh.ndim).sum(0),
    "placement": lambda each: str(
        distributed.shard_tensor(numbers(2, 2), distributed.ProcessMesh([0, 1]), [each]).placements
    ),
    "attributes": lambda each: str(each.placements) + str(each.process_mesh.shape),
    "limits": lambda info: (info.bits, float(info.max)),
    "device": lambda device: eager.ones(2, device=device.kind and device),
}


def plain(result):
    """A list of the arrays and strings in a result."""
    if isinstance(result, dict):
        return plain(list(result.items()))
    if isinstance(result, list | tuple):
        return [x for each in result for x in plain(each)]
    if isinstance(result, eager.Tensor):
        return [np.array(result.numpy())]
    if isinstance(result, str | None):
        return [result]
    if isinstance(result, int | float | np.ndarray | np.generic):
        return [np.array(result)]
    raise TypeError(result)


def outcome(pickled, use):
    item = pickle.loads(pickled)
    eager.random.seed(0)
    return plain(USES[use](item))


def instance_of(kind):
    """The first that can be made from some likely arguments, or None."""
    weights = [[eager.Parameter(numbers(2), "w")]]
    for args in ([], weights, [2], [2, 2], [2, 2, 2], [(2,)], [0.5, 4], [0.5, 0.9, 3], [nn.Dense(2, 2)]):
        try:
            return kind(*copy.deepcopy(args))
        except Exception:
            continue
    return None


def public_items():
    """By the name of its module and its own."""
    names = "ops linalg fft special stats random nn optim testing distributed numpy numpy.linalg numpy.fft".split()
    modules = {"eager": eager} | {f"eager.{name}": importlib.import_module(f"eager.{name}") for name in names}
    for face, parts in {
        mindspore: ". nn ops ops.operations numpy common.initializer",
        paddle: ". nn nn.functional nn.initializer optimizer distributed",
    }.items():
        for name in (f"{face.__name__}.{part}".rstrip(".") for part in parts.split()):
            try:
                modules[name] = importlib.import_module(name)
            except ImportError:
                continue
    for (home, module), name in ((pair, name) for pair in modules.items() for name in dir(pair[1])):
        if name[0] != "_" and not inspect.ismodule(item := getattr(module, name)):
            yield (home, name), item


def objects():
    x, mesh = eager.array(numbers(4, 2)), distributed.ProcessMesh([[0, 1], [2, 3]], ["a", "b"])
    found = {f"{each} tensor": x.astype(each) for each in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()}
    found |= {"view": x.T[:, ::-2], "scalar": x.sum(), "empty": x[:0], "shape": x.shape, "device": x.device}
    found |= {"parameter": eager.Parameter(x, "w", False), "parameters": nn.ParameterTuple([eager.Parameter(x, "w")])}
    found |= {"mesh": mesh, "attribute": distributed.DistAttr(mesh, ["a", None])}
    found |= {"finfo": eager.finfo("f4"), "iinfo": eager.iinfo("i2"), "generator": eager.random.default_rng(3)}
    found["generator"].random(5)
    for placement in (distributed.Shard(1), distributed.Partial(), distributed.Replicate()):
        found[f"tensor on {placement}"] = distributed.shard_tensor(x, mesh, [distributed.Shard(0), placement])
    for name in "svd qr eigh eig slogdet".split():
        found[f"result of {name}"] = getattr(eager.linalg, name)(x[:2])
    found |= {f"result of {f.__name__}": f(x) for f in (eager.unique_all, eager.unique_counts, eager.unique_inverse)}
    for name in "jit fuse grad value_and_grad vmap jacfwd jacrev hessian checkpoint custom_jvp custom_vjp".split():
        found[f"{name} of a function"] = getattr(eager, name)(eager.sum)
        found[f"{name} of a cell"] = getattr(eager, name)(nn.Dense(2, 2))
    found |= {
        "jit with statics": eager.jit(eager.sum, static_argnums=1),
        "partial": functools.partial(eager.sum, axis=0),
    }
    laws = {"norm": (1, 2), "beta": (2, 3), "gamma": (2,), "t": (3,), "poisson": (3,), "multivariate_normal": (x[0],)}
    found |= {f"frozen {name}": getattr(stats, name)(*args) for name, args in laws.items()}
    found["warmup"] = optim.Warmup(optim.CosineDecay(0.1, 10), 3)
    found["network"] = net = nn.SequentialCell(
        nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Dropout(), nn.ReLU()
    )
    net.set_train()(numbers(2, 2, 4, 4))
    found["dense with activation"] = nn.Dense(2, 2, activation=eager.ops.relu)
    for kind, options in [(optim.SGD, {"momentum": 0.9}), (optim.Adam, {}), (optim.AdamW, {})]:
        found[f"{kind.__name__} with state"] = kind(copy.deepcopy(net).trainable_params(), found["warmup"], **options)
        stepped(found[f"{kind.__name__} with state"])
    found |= {"mindspore tensor": mindspore.Tensor(numbers(2)), "paddle tensor": paddle.to_tensor(numbers(2))}
    found["mindspore parameter"] = mindspore.Parameter(found["mindspore tensor"], "w")
    found["paddle parameter"] = paddle.nn.Linear(2, 2).weight
    kinds = {item: name for (_, name), item in public_items() if isinstance(item, type)}
    for kind, name in kinds.items():
        if kind.__module__.startswith("eager") and (item := instance_of(kind)) is not None:
            found[f"{kind.__module__}.{name}"] = item
    return found


def pickled(items):
    for key, item in items:
        try:
            pickle.loads(content := pickle.dumps(item, 4))
        except Exception:
            continue
        if b"eager" in content:
            yield key, content


def main(path):
    warnings.simplefilter("ignore")
    contents = dict(pickled(objects().items()))
    outcomes = {name: {} for name in contents}
    for name, use in itertools.product(contents, USES):
        try:
            outcomes[name][use] = outcome(contents[name], use)
        except Exception:
            continue
    with lzma.open(path, "wb") as file:
        pickle.dump({"names": dict(pickled(public_items())), "objects": contents, "outcomes": outcomes}, file, 4)


if __name__ == "__main__":
    main(sys.argv[1])
