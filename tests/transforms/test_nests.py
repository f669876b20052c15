"""Dataclasses as nests, and what a transformed function does to the containers among its arguments."""

import copy
import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

import eager
from eager import grad, jit, vmap


@dataclass
class State:
    h: Any
    c: Any = None
    name: str = "state"


@dataclass(frozen=True, slots=True)
class Frozen:
    h: Any
    c: Any = None
    name: str = "state"


@dataclass
class Checked:
    h: Any
    c: Any = None
    name: str = field(init=False)

    def __post_init__(self):
        assert (np.asarray(self.h) > 0).all()
        self.name = "state"


@dataclass(eq=False)
class Unique:
    h: Any
    c: Any = None
    name: str = "state"


@dataclass(frozen=True)
class Config:
    rate: float = 0.5
    steps: int = 2


kinds = pytest.mark.parametrize("kind", [State, Frozen, Checked, Unique])
makers = pytest.mark.parametrize("make", [eager.array, np.array])


def energy(s):
    assert s.name == "state"
    return (s.h * s.h * s.c[0]).sum()


@kinds
@makers
def test_derivatives_by_a_dataclass_come_in_that_dataclass(kind, make):
    s = kind(make([1.0, 2.0]), [3.0])
    for found in (
        grad(energy)(s),
        eager.vjp(energy, s)[1](1.0)[0],
        eager.jacfwd(energy)(s),
        eager.jacrev(energy)(s),
        eager.elementwise_grad(energy)(s),
        jit(grad(energy))(s),
        grad(jit(energy))(s),
    ):
        assert (type(found), found.h.tolist(), found.c, found.name) == (kind, [6, 12], [5], "state")
    assert eager.jvp(energy, (s,), (kind(make([1.0, 1.0]), [1.0]),)) == (15, 23)
    assert eager.hessian(energy)(s).h.h.tolist() == [[6, 0], [0, 6]]
    assert eager.hvp(energy)(s, kind(make([1.0, 1.0]), [0.0])).h.tolist() == [6, 6]


@pytest.mark.parametrize("kind", [State, Frozen, Unique])
def test_a_dataclass_may_be_a_result(kind):
    x = eager.array([1.0, 2.0])
    for transform in (jit, vmap, eager.fuse, lambda f: lambda x: eager.vjp(f, x)[0]):
        f = transform(lambda x: kind(x * 2, {"c": x + 1}))
        first, second = f(x), f(x + 1)
        assert (first.h.tolist(), second.h.tolist(), second.c["c"].tolist()) == ([2, 4], [4, 6], [3, 4])
    assert eager.jvp(lambda x: kind(x * x), (x,), (x,))[1].h.tolist() == [2, 8]
    assert eager.jacobian(lambda x: kind(x * x))(x).h.tolist() == [[2, 0], [0, 4]]
    assert eager.vjp(lambda x: kind(x * x), x)[1](kind(x))[0].tolist() == [2, 8]


def test_in_axes_may_be_a_dataclass_and_a_shared_one_is_passed_as_it_is():
    rows, config, seen = eager.array([[1.0, 2.0], [3.0, 4.0]]), Config(), []
    assert vmap(lambda s: s.h.sum() * s.c, (State(1, None),))(State(rows, 2.0)).tolist() == [8, 12]
    vmap(lambda d: seen.append(d["config"]) or d["x"], ({"x": 0, "config": None},))({"x": rows, "config": config})
    assert seen[0] is config
    with pytest.raises(ValueError, match="a Frozen where a State"):
        vmap(lambda s: s.h, (Frozen(0),))(State(rows))


def test_tree_map_and_flatten_see_into_dataclasses_though_tree_map_only_if_asked():
    s = State(eager.ones(2), Frozen(2.0))
    doubled = eager.tree_map(lambda a, b: a + b, [s], [s], dataclasses=True)[0]
    assert (doubled.h.tolist(), doubled.c, doubled.name) == ([2, 2], Frozen(4.0), "state")
    assert eager.tree_map(lambda x: x * 2, Frozen(1.0, 2.0), dataclasses=True) == Frozen(2.0, 4.0)
    assert eager.tree_map(type, [s]) == [type(s)]
    assert eager.tree_map(lambda config: config.steps, {"a": Config()}) == {"a": 2}
    vector, unflatten = eager.flatten(s)
    assert vector.tolist() == [1, 1, 2] and unflatten(vector + 1).c.h == 3


def test_a_cached_property_is_computed_again_from_the_tracked_fields():
    @dataclass
    class Cached:
        h: Any

        @cached_property
        def square(self):
            return self.h * self.h

    s = Cached(eager.array(3.0))
    assert s.square == 9 and grad(lambda s: s.square)(s).h == 6


def test_jit_keeps_a_hashable_dataclass_in_the_signature():
    seen, config, model = [], Config(), Unique(eager.ones(1), np.ones(1))

    @jit
    def f(x, config, model):
        seen.append((config, model))
        return (x * config.steps if config.rate > 0 else x) + model.h * float(model.c[0]), model

    assert [f(1.0, each, model)[0].item() for each in (config, Config(), Config(-1.0))] == [3, 3, 2]
    assert len(seen) == 2 and seen[0][0] is config and seen[0][1] is model
    model.h = eager.zeros(1)
    found, same = f(1.0, config, model)
    assert found == 2 and same is model


def test_jit_records_once_for_dataclasses_of_other_tensors():
    calls = []
    f = jit(lambda s: calls.append(s.name) or Frozen(s.h + 1))
    assert (f(f(f(Frozen(eager.zeros(2))))).h == 3).all()
    f(Frozen(eager.zeros(2), name="other"))
    assert calls == ["state", "other"]


def test_jit_keeps_the_floats_of_a_hashable_dataclass_beside_a_scalar_tensor():
    f = jit(lambda s: s.h * math.sqrt(s.c) if s.c > 0 else -s.h)
    total = eager.ones(3).sum()
    assert [f(Frozen(h, c)).item() for h, c in [(total, 4.0), (total, -1.0), (total + 1, 4.0)]] == [6, -3, 8]


@pytest.mark.parametrize("inner", [lambda f: f, jit])
@kinds
def test_stop_gradient_stops_a_dataclass(kind, inner):
    def f(x):
        return (eager.stop_gradient([kind(1.0, x)])[0].c * x).sum()

    assert grad(inner(f))(eager.array([3.0])) == 3


@pytest.mark.parametrize("inner", [lambda f: f, jit])
def test_stop_gradient_stops_a_cell(inner):
    net = eager.nn.SequentialCell([eager.nn.Dense(2, 1)])
    x, weights = eager.ones((1, 2), net.trainable_params()[0].dtype), net.trainable_params()
    found = grad(inner(lambda: (eager.stop_gradient(net)(x) * 5 + net(x)).sum()), None, weights=weights)()
    assert [each.tolist() for each in found] == [[[1, 1]], [1]]


@pytest.mark.parametrize("outer", [lambda f: f, jit])
@pytest.mark.parametrize("inner", [lambda f: f, jit])
@pytest.mark.parametrize("trained", [False, True])
def test_a_stopped_cell_still_updates_its_statistics(trained, inner, outer):
    norm, plain = (eager.nn.BatchNorm2d(1).set_train() for _ in range(2))
    x = eager.arange(8, dtype="float32").reshape(2, 1, 2, 2)
    weights = norm.trainable_params() if trained else None
    outer(grad(inner(lambda x: eager.stop_gradient(norm)(x).sum()), weights=weights))(x)
    plain(x)
    assert norm.moving_mean.item() == pytest.approx(plain.moving_mean.item()) != 0
    assert eager.stop_gradient(norm) is norm


@pytest.mark.parametrize("inner", [lambda f: f, jit])
@pytest.mark.parametrize("holder", [lambda x: SimpleNamespace(h=[x]), lambda x: deque([x]), lambda x: lambda: x])
def test_stop_gradient_refuses_other_objects_that_hold_tracked_tensors(holder, inner):
    with pytest.raises(TypeError, match="holds a tracked tensor"):
        grad(inner(lambda x: eager.stop_gradient(holder(x)) and x.sum()))(eager.ones(2))
    plain = holder(eager.ones(2))
    assert eager.stop_gradient(plain) is plain


def test_custom_rules_apply_to_dataclasses():
    reverse = eager.custom_vjp(lambda s: State(s.h * s.c))
    reverse.defvjp(lambda s: (State(s.h * s.c), s), lambda s, g: (State(7 * s.c * g.h, None),))
    forward = eager.custom_jvp(lambda s: State(s.h * s.c))
    forward.defjvp(lambda p, t: (State(p[0].h * p[0].c), State(7 * p[0].c * t[0].h)))
    for f in (reverse, forward):
        loss = lambda x, f=f: f(State(x, 2.0)).h.sum()  # noqa: E731
        assert grad(loss)(eager.ones(2)).tolist() == [14, 14]
        assert grad(lambda x, loss=loss: vmap(loss)(x).sum())(eager.ones(2)).tolist() == [14, 14]
        assert eager.jacfwd(loss)(eager.ones(2)).tolist() == [14, 14]
    foreign = eager.custom_vjp(lambda s: State(np.cumsum(s.h)), numpy=True)
    assert jit(foreign)(State(eager.ones(2))).h.tolist() == [1, 2]


def replace(s):
    s["w"] = s["w"] + 1


def append(s):
    s["list"].append(s["w"] * 2)


def delete(s):
    if s["list"]:
        del s["list"][0]
    s.pop("spare", None)


def nest(s):
    s["new"] = {"pair": (s["w"] * 3, [s["w"]]), "state": State(s["w"] - 1)}


def reorder(s):
    s.move_to_end("w")


TRANSFORMS = {
    "jit": jit,
    "grad": grad,
    "value_and_grad": eager.value_and_grad,
    "vjp": lambda f: lambda s: eager.vjp(f, s),
    "jvp": lambda f: lambda s: eager.jvp(f, (s,), (copy.deepcopy(s),)),
    "vmap": vmap,
    "jacfwd": eager.jacfwd,
    "jacrev": eager.jacrev,
    "hessian": eager.hessian,
    "jit of grad": lambda f: jit(grad(f)),
    "grad of jit": lambda f: grad(jit(f)),
    "vmap of jit": lambda f: vmap(jit(f)),
    "jit of vmap of grad": lambda f: jit(vmap(grad(f))),
}


transforms = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)


@makers
@transforms
@pytest.mark.parametrize(("edit", "key"), [(replace, "'w'"), (append, "1"), (delete, "0"), (nest, "'new'")])
def test_a_change_to_a_list_or_a_dict_stays_in_the_copy_and_warns_once(transform, edit, key, make):
    w, item = make([1.0, 2.0]), make([3.0, 4.0])
    s = {"w": w, "list": [item]}
    with pytest.warns(eager.EagerWarning, match=f"item {key} of a .* Return the new value") as caught:
        transform(lambda s: edit(s) or s["w"].sum())(s)
    assert [each.filename for each in caught] == [__file__]
    assert list(s) == ["w", "list"] and s["w"] is w and len(s["list"]) == 1 and s["list"][0] is item


@transforms
def test_writing_an_item_in_place_is_no_change_to_its_container(transform):
    def f(s):
        s["w"] += 1
        return s["w"].sum()

    s = {"w": eager.zeros((1, 2))}
    transform(f)(s)
    assert s["w"].tolist() == [[1, 1]]


def test_a_jitted_step_that_pops_from_its_batch_warns_when_recording_and_serves_every_epoch():
    step, batch = jit(lambda b: b.pop("y") * b["x"]), {"x": 2.0, "y": 3.0}
    with pytest.warns(eager.EagerWarning, match="item 'y'"):
        assert step(batch) == 6
    assert step(batch) == 6


def swap(s):
    s["w"], s["state"].h = s["state"].h, s["w"]


def set_attribute(s):
    s["state"].h = s["state"].h * s["w"]


@makers
@transforms
@pytest.mark.parametrize("edit", [replace, append, delete, nest, swap, set_attribute, reorder])
def test_the_caller_sees_changes_to_a_dataclass_and_what_it_holds(transform, edit, make):
    def f(box):
        edit(box.h)
        return box.h["w"].sum()

    def after_three_calls(f):
        s = OrderedDict(w=make([1.0, 2.0]), list=[make([3.0, 4.0])], spare=make([0.0, 0.0]))
        s["state"] = State(make([5.0, 6.0]))
        inner = s["list"], s["state"]
        for _ in range(3):
            f(State(s))
        assert s["list"] is inner[0] and s["state"] is inner[1]
        return repr(eager.tree_map(lambda x: (type(x), x.tolist()), s, dataclasses=True))

    assert after_three_calls(transform(f)) == after_three_calls(f)


def test_jit_replays_changes_without_recording_again_and_explain_makes_none():
    calls, kept = [], eager.ones(1)

    @jit
    def step(x, *, state):
        calls.append(None)
        state.h, state.c = state.h + x, []

    states = [State(eager.zeros(1), [], kept) for _ in range(2)]
    step.explain(1.0, state=states[0])
    for state in states * 2:
        assert step(1.0, state=state) is None
    assert len(calls) == 1 and [each.h for each in states] == [2, 2]
    assert states[0].c is not states[1].c and states[1].name is kept


@pytest.mark.parametrize("static", [(), 0])
def test_the_caller_sees_changes_to_a_dataclass_in_the_signature(static):
    def step(s):
        s.h = s.h + 1
        s.c.append(s.h * 2)
        return s

    s, f = Unique(eager.zeros(1), []), jit(step, static)
    assert all(f(s) is s for _ in range(3))
    assert s.h == 3 and s.c == [2, 4, 6]


def test_changes_that_cannot_be_passed_on_warn():
    def f(s, other=None):
        s.h = s.h + 1
        return s.h.sum()

    s = State(eager.ones(2), 1.0)
    for call in (lambda: jit(f)(s, s), lambda: grad(f)(s, s)):
        with pytest.warns(eager.EagerWarning, match="among its arguments twice"):
            call()
    with pytest.warns(eager.EagerWarning, match="in_axes is a nest"):
        vmap(f, (State(0, None),))(s)
    custom = eager.custom_vjp(f).defvjp(lambda s, _: (f(s), None), lambda _, g: (None, None))
    with pytest.warns(eager.EagerWarning, match="has only a copy"):
        grad(lambda x: custom(State(x)))(eager.ones(2))


class Plain:
    def __init__(self):
        self.w, self.n, self.cache = eager.zeros(1), 0, {}

    def rebind(self):
        self.w = self.w + 1

    def count(self):
        self.n += 1

    def write(self):
        self.w += self.cache.setdefault("step", 1)
        self.table = np.arange(3)


def test_jit_warns_when_it_records_a_change_to_a_plain_object():
    for method, name in [(Plain.rebind, "w"), (Plain.count, "n")]:
        with pytest.warns(eager.EagerWarning, match=f"changes Plain.{name},"):
            jit(method)(Plain())
    s, write = Plain(), jit(Plain.write)
    write(s), write(s)
    assert s.w == 2
