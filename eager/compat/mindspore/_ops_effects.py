"""Operators that write their inputs, order effects, or take objects that are no tensors."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import eager
from eager import Tensor, optim
from eager.compat.mindspore._conventions import assign, function, lifted, lowered
from eager.compat.mindspore._ops_arguments import Floats, same_shape
from eager.compat.mindspore._ops_table import CLASSES, FUNCTIONS, Plain, Primitive, op


def _as_is(class_name: str, function_names: str, plain: Plain) -> None:
    """An operator that gets its arguments unlowered, and so keeps their identity."""

    def init(self: Primitive) -> None:
        Primitive.__init__(self, class_name)

    body = {"__init__": init, "__call__": staticmethod(plain), "__module__": "eager.compat.mindspore.ops.operations"}
    CLASSES[class_name] = type(class_name, (Primitive,), body)
    FUNCTIONS.update(dict.fromkeys(function_names.split(), plain))


def _assigning(kind: str) -> Plain:
    return lambda variable, value: assign(kind, variable, value)


_as_is("Assign", "assign", _assigning("assign"))
_as_is("AssignAdd", "assign_add", _assigning("assign_add"))
_as_is("AssignSub", "assign_sub", _assigning("assign_sub"))
_as_is("Depend", "depend", lambda value, expr: value)  # effects already happen in program order
_as_is("Partial", "partial", functools.partial)
_as_is("Print", "print_", print)
_as_is("MakeTuple", "make_tuple", lambda *items: items)
_as_is("TupleGetItem", "tuple_getitem", lambda items, index: items[index])
_as_is("IsInstance", "isinstance_", isinstance)
FUNCTIONS["tuple_len"] = FUNCTIONS["list_len"] = len
FUNCTIONS["scalar_div"], FUNCTIONS["scalar_usub"] = operator.truediv, operator.neg
for _name in "add sub mul floordiv mod pow eq ne lt le gt ge".split():
    FUNCTIONS[f"scalar_{_name}"] = getattr(operator, _name)


def constexpr(
    fn: Plain | None = None,
    get_instance: bool = True,
    name: str | None = None,
    reuse_result: bool = True,
    check: bool = True,
) -> Callable[..., Any]:
    """Mark a function of constants. Python runs at every call, so it needs nothing more."""
    if fn is None:
        return functools.partial(constexpr, get_instance=get_instance)
    return fn if get_instance else lambda: fn


class InsertGradientOf(Primitive):
    """Gives its input, whose gradient goes through ``f``. What that returns, unless None, replaces the gradient."""

    def __init__(self, f: Plain) -> None:
        super().__init__(type(self).__name__)
        self.f = f

    def _seen(self, grad: Any) -> Any:
        return self.f(grad)

    def _backward(self, _: None, grad: Tensor) -> tuple[Any]:
        found = lowered(self._seen(lifted(grad)))
        return (grad if found is None else found[0] if isinstance(found, tuple) else found,)

    def __call__(self, x: Any) -> Any:
        return function(eager.custom_vjp(lambda x: x).defvjp(lambda x: (x, None), self._backward))(x)


class HookBackward(InsertGradientOf):
    """As ``InsertGradientOf``, but the hook gets the gradient in a tuple."""

    def __init__(self, hook_fn: Plain) -> None:
        super().__init__(hook_fn)

    def _seen(self, grad: Any) -> Any:
        return self.f((grad,))


CLASSES.update(InsertGradientOf=InsertGradientOf, HookBackward=HookBackward)


@op("Assert")
def _assert(condition: Any, data: Any, *, summarize: int = 3) -> None:
    if not condition:
        raise RuntimeError(
            f"Assert failed: {[each.reshape(-1)[: summarize if summarize >= 0 else None].tolist() for each in data]}"
        )


@op("CheckNumerics")
def _check_numerics(x: Floats) -> Tensor:
    if not eager.isfinite(x).all():
        raise RuntimeError("CheckNumerics: the input holds NaN or an infinity")
    return x


@op("ApplyGradientDescent", writes="var")
def _gradient_descent(var: Floats, alpha: Any, delta: Floats) -> Tensor:
    same_shape("ApplyGradientDescent", var, delta)
    return eager.ops.assign_sub(var, alpha * delta)


@op("ApplyMomentum", writes="variable accumulation")
def _momentum(
    variable: Floats,
    accumulation: Floats,
    learning_rate: Any,
    gradient: Floats,
    momentum: Any,
    *,
    use_nesterov: bool = False,
    use_locking: bool = False,
    gradient_scale: float = 1.0,
) -> Tensor:
    optim.sgd_step(variable, gradient * gradient_scale, learning_rate, accumulation, momentum, use_nesterov)
    return variable


@op("Adam", writes="var m v")
def _adam(
    var: Floats,
    m: Floats,
    v: Floats,
    beta1_power: Any,
    beta2_power: Any,
    lr: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    gradient: Floats,
    *,
    use_locking: bool = False,
    use_nesterov: bool = False,
) -> tuple[Tensor, ...]:
    optim.adam_step(
        var, gradient, lr, (m, v), (beta1, beta2), (beta1_power, beta2_power), epsilon, nesterov=use_nesterov
    )
    return var, m, v


@op("AdamWeightDecay", writes="var m v")
def _adam_weight_decay(
    var: Floats,
    m: Floats,
    v: Floats,
    lr: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    decay: Any,
    gradient: Floats,
    *,
    use_locking: bool = False,
) -> tuple[Tensor, ...]:
    optim.adam_step(var, gradient, lr, (m, v), (beta1, beta2), eps=epsilon, shrink=decay)
    return var, m, v
