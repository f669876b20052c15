"""Checkpoints in plain MindSpore. Either side writes them, and either side checks those that the other wrote.

    python mindspore_files.py write|check PREFIX

Release 2.10.0 wrote those in ``tests/data/frameworks`` with the prefix ``mindspore_2.10.0``, and 2.0.0 likewise.
"""

import sys

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn
from numpy.testing import assert_allclose, assert_array_equal

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()
ARRAYS = {name: np.arange(6).reshape(2, 3).astype(name) for name in _TYPES}
ARRAYS |= {"scalar": np.array(2.5, np.float32), "one": np.array([-7], np.int32)}
EXTRA = {"epoch": 3, "rate": 0.25, "done": True, "note": "résumé"}
OPTIMIZERS = {
    "sgd": lambda p: nn.SGD(p, 0.1, 0.9, 0.5),
    "momentum": lambda p: nn.Momentum(p, [0.1, 0.2, 0.3, 0.4], 0.9),
    "adam": lambda p: nn.Adam(p, 0.1),
    "adamw": lambda p: nn.AdamWeightDecay(p, 0.1, weight_decay=0.1),
}


def trainer(name):
    net = nn.SequentialCell(nn.Dense(3, 2, Tensor(ARRAYS["float32"] / 4), "zeros"))
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), OPTIMIZERS[name](net.trainable_params()))


def two_steps(step):
    for _ in range(2):
        step(Tensor(ARRAYS["float32"] / 5), Tensor(np.eye(2, dtype=np.float32)))
    return np.concatenate([each.asnumpy().ravel() for each in step.weights])


def write(prefix):
    entries = [{"name": name, "data": Parameter(Tensor(x), name)} for name, x in ARRAYS.items()]
    ms.save_checkpoint(entries, f"{prefix}_values.ckpt", append_dict=EXTRA)
    for name in OPTIMIZERS:
        two_steps(step := trainer(name))
        ms.save_checkpoint(step, f"{prefix}_{name}.ckpt")


def check_values(prefix):
    found = ms.load_checkpoint(f"{prefix}_values.ckpt")
    assert list(found) == [*ARRAYS, *EXTRA]
    for name, x in ARRAYS.items():
        assert (found[name].name, found[name].shape, found[name].asnumpy().dtype) == (name, x.shape, x.dtype)
        assert_array_equal(found[name].asnumpy(), x)
    for name, x in EXTRA.items():
        item = found[name] if isinstance(x, str) else found[name].asnumpy().tolist()
        assert (item, isinstance(item, type(x))) == (x, True)


def check_resuming(prefix, name, strict=False):
    """Two steps from the checkpoint end where four from the start do."""
    unbroken, resumed = trainer(name), trainer(name)
    two_steps(unbroken)
    missing, _ = ms.load_param_into_net(resumed, ms.load_checkpoint(f"{prefix}_{name}.ckpt"), strict)
    assert set(missing) <= {"learning_rate"}  # the face stores no table of rates
    assert_allclose(two_steps(resumed), two_steps(unbroken), atol=1e-5)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(sys.argv[2])
    else:
        check_values(sys.argv[2])
        for each in OPTIMIZERS:
            check_resuming(sys.argv[2], each)
        print("the files agree")
