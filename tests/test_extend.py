"""What a library that is built on ``eager`` may use."""

import copy
import pickle

import numpy as np
import pytest

import eager
from eager import extend, nn
from eager.distributed import ProcessMesh, Shard


class Metres(eager.Tensor):
    def __init__(self):
        raise AssertionError("no __init__ runs")


def test_a_view_shares_writes_and_a_copy_does_not():
    x = eager.ones(2)
    view, twin = extend.view_as(x, Metres), extend.copy_as(x, Metres)
    view[0] = 5
    assert (x.tolist(), twin.tolist()) == ([5, 1], [1, 1])
    assert type(view) is type(twin) is Metres
    assert extend.owner(view) is x and extend.owner(twin) is twin


@pytest.mark.parametrize("convert", [extend.view_as, extend.copy_as])
def test_gradients_pass_a_change_of_class(convert):
    assert eager.grad(lambda x: (convert(x, Metres) ** 2).sum())(eager.arange(3.0)).tolist() == [0, 2, 4]
    with pytest.raises(TypeError):
        convert(eager.ones(1), dict)


def test_a_function_can_ask_what_follows_it():
    seen = []

    def f(x):
        seen.append((extend.is_tracked(x), extend.has_data(x), extend.in_transform(), extend.in_graph()))
        return x.sum()

    for run in (f, eager.grad(f), eager.vmap(f), eager.fuse(f), eager.jit(f)):
        run(eager.ones(2))
    assert seen == [(0, 1, 0, 0), (1, 1, 1, 0), (0, 0, 1, 0), (0, 1, 0, 1), (0, 0, 1, 1)]


def test_unrecorded_hides_work_from_backward_alone():
    def f(x):
        with extend.unrecorded():
            return x * 2

    with eager.enable_grad():
        assert not f(eager.ones(()).requires_grad_()).requires_grad
    assert eager.grad(f)(1.0) == 2


def test_flat_vjp_gives_gradients_by_arguments_and_by_weights():
    w = eager.Parameter([2.0, 3.0])
    (y,), pullback = extend.flat_vjp(lambda x: [x * w], [eager.array([5.0, 7.0])], [w])
    for is_last in (False, True):
        (by_x,), (by_w,) = pullback([eager.ones(2)], is_last)
        assert (y.tolist(), by_x.tolist(), by_w.tolist()) == ([10, 21], [2, 3], [5, 7])


def test_eval_shape_allocates_nothing_and_refuses_to_read():
    spec = extend.Spec((2**20, 2**20), np.float32, process_mesh=ProcessMesh([0, 1]), placements=[Shard(0)])
    found = extend.eval_shape(lambda x, axis: {"y": x.argmax(axis)}, spec, axis=1)["y"]
    assert (found.shape, found.dtype, list(found.placements)) == ((2**20,), np.int64, [Shard(0)])
    with pytest.raises(extend.NeedsData):
        extend.eval_shape(lambda x: x.tolist(), extend.Spec((2,), float))
    assert not extend.in_graph()


class Counted:
    count = 3


class Mixed(Counted, nn.Dense):
    pass


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_cell_whose_first_base_is_a_mixin_is_copied(clone):
    net, x = Mixed(2, 3), eager.ones(2, "f4")
    assert clone(net)(x).tolist() == net(x).tolist()
