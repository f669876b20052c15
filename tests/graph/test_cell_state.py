"""A Cell's attributes and Parameters: a change to one takes effect, or is reported."""

import copy
import functools
import gc
import inspect
import logging
import pickle
import threading
import weakref
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np
import pytest

import eager
import eager.compat.mindspore as ms
import eager.compat.paddle as paddle
from eager import EagerWarning, nn


def cell_with(step, base=nn.Cell, **attributes):
    cell = type("Net", (base,), {"forward" if base is paddle.nn.Layer else "construct": step})()
    for name, item in attributes.items():
        setattr(cell, name, item)
    return cell


class Helper:
    def __init__(self, h=0.0):
        self.h = h


def counting(f):
    """``jit(f)``, and a list that grows at each recording."""
    recordings = []
    return eager.jit(lambda x: (recordings.append(None), f(x))[1]), recordings


def accumulate(self, x):
    self.h = self.h + x
    return self.h


@pytest.mark.parametrize("base", [nn.Cell, ms.nn.Cell, paddle.nn.Layer])
@pytest.mark.parametrize(
    "wrap", [eager.jit, lambda f: eager.jit(eager.grad(f)), lambda f: eager.grad(eager.jit(nn.SequentialCell(f)))]
)
def test_rebinding_state_under_jit_warns_at_the_assignment(base, wrap):
    with pytest.warns(EagerWarning, match=r"changes Net\.h") as caught:
        wrap(cell_with(accumulate, base, h=eager.zeros(())))(eager.ones(()))
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, inspect.getsourcelines(accumulate)[1] + 1)]


@pytest.mark.parametrize(
    ("state", "change"),
    [
        (0, lambda self, x: setattr(self, "s", self.s + 1)),
        (True, lambda self, x: setattr(self, "s", not self.s)),
        (None, lambda self, x: setattr(self, "s", x if self.s is None else self.s + x)),
        (1, lambda self, x: self.s and delattr(self, "s")),
        ([], lambda self, x: self.s.append(1)),
        (None, lambda self, x: self.s or setattr(self, "s", nn.SequentialCell(nn.Dense(2, 2)))),
        ({1}, lambda self, x: self.s.pop()),
        (Helper(), lambda self, x: setattr(self.s, "h", self.s.h + x)),
        (Helper(Helper()), lambda self, x: setattr(self.s.h, "h", self.s.h.h + 1)),
        (None, lambda self, x: self.s or setattr(self, "s", eager.random.normal())),
        (deque([0], 1), lambda self, x: self.s.append(x)),
        ({"h": [0.0]}, lambda self, x: self.s["h"].__setitem__(0, self.s["h"][0] + x)),
        (np.zeros(2), lambda self, x: self.s.__iadd__(1)),
        (SimpleNamespace(h=0.0), lambda self, x: setattr(self.s, "h", self.s.h + x)),
    ],
)
def test_any_change_of_python_state_under_jit_warns(state, change):
    cell = cell_with(lambda self, x: (change(self, x), x)[1], s=copy.deepcopy(state))
    with pytest.warns(EagerWarning, match=r"changes Net\.s"):
        assert eager.jit(cell.construct)(eager.ones(())) == 1


@pytest.mark.parametrize("wrap", [eager.jit, lambda f: eager.jit(eager.grad(f))])
def test_state_in_an_outer_container_warns(wrap):
    state, helper = {"w": [eager.zeros(())]}, Helper()
    assert wrap(lambda x: state["w"][0].__iadd__(1) * x)(1.0) == 1
    with pytest.warns(EagerWarning, match="stores a tensor in state"):
        wrap(lambda x: state["w"].__setitem__(0, state["w"][0] + x) or x)(1.0)
    with pytest.warns(EagerWarning, match="stores a tensor in helper"):
        wrap(lambda x: setattr(helper, "h", helper.h + x) or x)(1.0)


def test_state_with_a_default_in_the_class_warns():
    cell = type("Net", (nn.Cell,), {"h": 0.0, "construct": accumulate})()
    with pytest.warns(EagerWarning, match=r"changes Net\.h"):
        eager.jit(cell)(1.0)


def test_state_that_an_inner_jitted_function_reads_warns():
    cell = cell_with(lambda self, x: self.h + x, h=eager.zeros(()))
    inner, x = eager.jit(cell), eager.ones(())
    inner(x)
    outer = eager.jit(lambda x: (setattr(cell, "h", y := inner(x)), y)[1])
    with pytest.warns(EagerWarning, match=r"changes Net\.h"):
        outer(x)
    assert outer(x) == 1


def test_a_cache_is_filled_in_silence_but_a_count_that_starts_as_one_warns():
    def cached(self, x):
        return x * self.table.setdefault(len(x), np.arange(len(x)))

    def counted(self, x):
        self.count = getattr(self, "count", 0) + 1
        return x * self.count

    step, recordings = counting(cell_with(cached, table={}))
    assert [step(eager.ones(2)).tolist() for _ in range(4)] == [[0, 1]] * 4 and len(recordings) == 1
    with pytest.warns(EagerWarning, match=r"changes Net\.count"):
        assert eager.jit(cell_with(counted))(1.0) == 1


def test_set_up_is_recorded_once_and_in_silence():
    mask = functools.cache(lambda n: eager.tril(eager.ones((n, n))))

    def step(self, x):
        if self.n is None:
            self.n = 2 * len(x) // 2
        if not self.built:
            self.ramp = eager.arange(len(x))
            self.built = True
        self.seen.add(x.shape)
        self.log.isEnabledFor(logging.DEBUG)
        return mask(self.n) @ x + self.ramp

    cell = cell_with(step, n=None, built=False, seen=set(), log=logging.Logger("net"))
    jitted, recordings = counting(cell)
    assert [jitted(eager.full(2, k)).tolist() for k in (1.0, 2.0, 3.0)] == [[1, 3], [2, 5], [3, 7]]
    assert len(recordings) == 1


@pytest.mark.parametrize("wrap", [eager.jit, lambda f: eager.jit(eager.jit(f)), lambda f: eager.jit(eager.grad(f))])
def test_a_lazy_constant_outlives_the_recording(wrap):
    def step(self, x):
        if self.mask is None:
            self.mask = eager.tril(eager.ones((2, 2))).T
        return (self.k * self.mask * x).sum()

    cell = cell_with(step, mask=None, k=1.0)
    jitted = wrap(cell)
    assert jitted(1.0) == jitted(1.0) == 3
    cell.k = 2.0
    assert jitted(1.0) == cell(1.0) == 6


def count_from_none(self, x):
    if self.s is None:
        self.s = 1
    else:
        self.s += 1


def count_in_a_lazy_tensor(self, x):
    if self.s is None:
        self.s = eager.zeros(())
    self.s[...] += 1


def count_in_a_counter(self, x):
    self.counts["calls"] += 1


def count_in_a_dict(self, x):
    self.counts["calls"] = self.counts.get("calls", 0) + 1


def toggle(self, x):
    self.built = not self.built


def write_the_first_input(self, x):
    if not self.built:
        self.w[...] = x
        self.built = True


def keep_the_first_input(self, x):
    if not self.built:
        self.first = 2 * x
        self.built = True


@pytest.mark.parametrize(
    "step",
    [
        count_from_none,
        count_in_a_counter,
        count_in_a_dict,
        count_in_a_lazy_tensor,
        toggle,
        write_the_first_input,
        keep_the_first_input,
    ],
)
def test_state_that_starts_as_set_up_does_warns(step):
    with pytest.warns(EagerWarning, match=r"changes Net\.(s|built|counts)"):
        eager.jit(cell_with(step, s=None, counts=Counter(), built=False, w=eager.zeros(())))(eager.ones(()))


def test_what_a_replay_need_not_repeat_is_not_reported():
    def step(self, x):
        self.h += x
        self.doubled = 2 * x
        kept, self.k = self.k, 5.0
        y = self.doubled * self.k
        self.k = kept
        inner = cell_with(accumulate, h=self.h)
        inner(y)
        return self.set_train().drop(inner(y))

    cell = cell_with(step, h=eager.zeros(()), k=1.0, drop=nn.Dropout(0.0))
    jitted, recordings = counting(cell)
    assert [jitted(eager.ones(())).item() for _ in range(3)] == [21, 22, 23] and len(recordings) == 1


@pytest.mark.parametrize("wrap", [eager.fuse, lambda f: lambda x: eager.value_and_grad(f)(x)[0]])
def test_rebinding_works_where_the_python_runs(wrap):
    step = wrap(cell_with(accumulate, h=eager.zeros(())))
    assert [step(eager.ones(())).item() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("base", [nn.Cell, ms.nn.Cell, paddle.nn.Layer])
@pytest.mark.parametrize("nested", [False, True])
def test_jit_sees_an_attribute_that_is_set_between_calls(base, nested):
    cell = cell_with(lambda self, x: self.k * x + self.h, base, k=2.0, h=eager.zeros(()))
    step, recordings = counting(eager.jit(cell) if nested else cell)
    x = eager.ones(())
    assert step(x) == 2
    cell.k, cell.unread = 7.0, 1
    cell.k = float("2")
    assert (step(x), len(recordings)) == (2, 1)
    cell.k = 3.0
    assert step(x) == 3
    cell.h = eager.ones(())
    assert (step(x), step(x), len(recordings)) == (4, 4, 3)


def test_jit_sees_a_new_parameter_and_a_new_layer():
    net, x = nn.SequentialCell(nn.Dense(1, 1, 1, 0)), eager.ones(1, eager.float32)
    step = eager.jit(net)
    assert step(x) == 1
    net[0].weight = eager.Parameter(eager.full((1, 1), 2, eager.float32))
    assert step(x) == 2
    net.append(nn.Dense(1, 1, 3, 0))
    assert step(x) == 6


def test_a_recording_leaves_cells_as_they_were():
    net = nn.Dense(1, 1)
    before = set(vars(net))
    with pytest.raises(ZeroDivisionError):
        eager.jit(lambda x, f=net: (f(x), 1 / 0))(eager.ones(1))
    eager.jit(net)(eager.ones(1))
    assert nn.Dense.__getattribute__ is object.__getattribute__
    assert set(vars(pickle.loads(pickle.dumps(net)))) == before
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None


def test_another_threads_cell_is_not_the_recordings_business():
    other = cell_with(accumulate, h=0.0)

    def step(x):
        thread = threading.Thread(target=other, args=(1.0,))
        thread.start()
        thread.join()
        return x

    assert eager.jit(step)(1.0) == other.h == 1


def test_rebinding_state_in_an_ensemble_warns():
    ensemble = nn.CellList([cell_with(accumulate, h=eager.zeros(())) for _ in range(2)])
    with pytest.warns(EagerWarning, match=r"Net\.h is changed, but not in the members"):
        eager.vmap(ensemble)(eager.ones(2))


@pytest.mark.parametrize("successor", [lambda w: w - 0.1, lambda w: w.numpy(), lambda w: 0.0])
def test_replacing_a_parameter_with_plain_numbers_warns(successor):
    dense = nn.Dense(4, 3)
    dense.more = {"w": [eager.Parameter(1.0)]}
    with pytest.warns(EagerWarning, match=r"Parameter Dense\.weight is replaced") as caught:
        dense.weight = successor(dense.weight)
    with pytest.warns(EagerWarning, match=r"Parameter Dense\.more\.w\.0 is replaced"):
        dense.more = eager.tree_map(successor, dense.more)
    assert caught[0].filename == __file__ and list(dense.state_dict()) == ["bias"]


@pytest.mark.parametrize("look", [nn.Cell.trainable_params, nn.Cell.state_dict])
@pytest.mark.parametrize("key", [0, "a"])
def test_replacing_a_parameter_in_a_container_warns_at_the_next_look(look, key):
    cell = cell_with(None, ws=[eager.Parameter(1.0)] if key == 0 else {key: eager.Parameter(1.0)})
    cell.ws[key] -= 0.1
    assert len(look(cell)) == 1
    cell.ws[key] = cell.ws[key] - 0.1
    with pytest.warns(EagerWarning, match=rf"Parameter Net\.ws\.{key} is replaced"):
        look(nn.SequentialCell(cell))
    assert not look(cell)


@pytest.mark.parametrize("wrap", [eager.grad, eager.vmap, eager.jit])
def test_a_transform_may_replace_a_parameter_if_it_puts_it_back(wrap):
    cell = cell_with(lambda self: (self.w * self.w).sum(), w=eager.Parameter(1.0))

    def call(w):
        old, cell.w = cell.w, w
        loss = cell()
        cell.w = old
        return loss

    assert wrap(call)(eager.full(1, 2.0)) == 4 and list(cell.state_dict()) == ["w"]
    eager.grad(lambda w: (setattr(cell, "w", w), cell())[1])(2.0)
    with pytest.warns(EagerWarning, match=r"Parameter Net\.w is replaced"):
        assert not cell.trainable_params()


def test_other_assignments_to_a_parameters_attribute_are_silent():
    dense = nn.Dense(4, 3, weight_init=1)
    dense.weight -= 0.5
    dense.weight = eager.Parameter(dense.weight - 0.25)
    dense.bias = None
    assert list(dense.state_dict()) == ["weight"] and (dense.weight == 0.25).all()
    del dense.weight
    dense.weight = eager.zeros((3, 4))


@pytest.mark.parametrize("wrap", [lambda f: f, eager.jit, eager.fuse])
def test_setting_data_writes_the_parameter(wrap):
    dense = nn.Dense(4, 3)
    weight = dense.weight

    def update(x):
        dense.weight.data = x
        dense.weight.data -= 1
        dense.weight.data[0] = 7

    step = wrap(update)
    for k in (0.0, 3.0):
        step(eager.full((3, 4), k))
        assert weight.tolist() == [[7] * 4, [k - 1] * 4, [k - 1] * 4]
    assert dense.weight is weight and weight.dtype == np.float32
    with pytest.raises(ValueError, match=r"shape \(4,\) into parameter 'weight' of shape \(3, 4\)"):
        weight.data = np.zeros(4)


@pytest.mark.parametrize("wrap", [lambda f: f, eager.jit, eager.fuse, eager.grad])
@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
@pytest.mark.parametrize("shared", [False, True])
def test_earlier_data_keeps_its_contents_when_data_is_set(wrap, shape, shared):
    p, q = (eager.Parameter(eager.full(shape, k)) for k in (1.0, 2.0))
    if shared:
        np.asarray(p)

    def swap(x):
        old = p.data
        p.data = eager.zeros(shape)
        p.data = old
        old.fill(9)
        p.data, q.data = q.data, p.data
        return x

    step = wrap(swap)
    for expected in [(2, 1), (1, 2), (2, 1)]:
        step(1.0)
        assert (p.mean(), q.mean()) == expected


def test_data_stays_a_view_through_writes_in_place():
    p = eager.Parameter([1.0, 2.0])
    view = p.data
    p.data -= 1
    assert view.tolist() == [0, 1]
    p.data.fill(5)
    view[0] = 3
    assert p.tolist() == view.tolist() == [3, 5]
    p.data = view[::-1]
    assert (p.tolist(), view.tolist()) == ([5, 3], [3, 5])


@pytest.mark.parametrize("wrap", [lambda f: f, eager.jit])
def test_data_has_pytorchs_gradients(wrap):
    torch = pytest.importorskip("torch")

    def loss(p, x):
        p.data = p.data.clip(-1, 1) * x
        return (p**2 * p.data * x).sum()

    theirs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([0.5, 3], [2, 3])]
    loss(*theirs).backward()
    p = eager.Parameter([0.5, 3])
    by_x, (by_p,) = eager.grad(wrap(lambda x: loss(p, x)), weights=[p])(eager.array([2.0, 3]))
    assert [x.tolist() for x in (p, by_p, by_x)] == [x.tolist() for x in (theirs[0], theirs[0].grad, theirs[1].grad)]
    with pytest.raises(ValueError, match="read-only"):
        eager.grad(lambda: p.data.fill(0), None, weights=[p])()


@pytest.mark.parametrize(
    "make",
    [eager.Tensor, eager.Parameter, ms.Tensor, ms.Parameter, paddle.to_tensor, lambda a: paddle.nn.Linear(2, 2).weight],
)
@pytest.mark.parametrize("name", ["data", "flat", "T", "mT", "shape", "dtype", "strides", "device", "size"])
def test_an_attribute_that_names_the_elements_writes_them_or_refuses(make, name):
    x = make(np.ones((2, 2), np.float32))
    try:
        setattr(x, name, eager.zeros((2, 2), eager.float32))
    except AttributeError:
        assert name != "flat"
    except TypeError:
        assert name == "shape"
    else:
        assert x.tolist() == [[0, 0], [0, 0]]
