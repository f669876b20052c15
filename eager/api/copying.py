"""Reading and writing many tensors as one step: what ``batch_assign`` and every ``load_state_dict`` do."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, Protocol, runtime_checkable

from eager._core import traits
from eager._core.batch import check_target, read_together, write_together
from eager._core.dispatch import recorder
from eager._core.memory import retain
from eager._core.tape import brought
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.api.locking import turns
from eager.api.operands import as_operand


@runtime_checkable
class Store(Protocol):
    """Parameters that are kept somewhere else than in tensors."""

    def _entries(self) -> list[tuple[str | None, Value]]:
        """The name, and a value of the shape and dtype, of each."""

    def _fetch(self) -> list[Value]: ...
    def _publish(self, values: list[Value]) -> None: ...


def snapshot(tensors: list[Tensor]) -> list[Value]:
    """The tensors' values at one moment, which is never in the middle of a ``batch_assign``."""
    with turns.reading():
        return list(map(retain, read_together(tensors)))


def entries_of(tensors: list[Tensor]) -> list[tuple[str | None, Value]]:
    return [(getattr(each, "name", None), traits.spec_of(each)) for each in tensors]


def _label(i: int, name: str | None) -> str:
    return f"parameter {i}" if name is None else f"parameter {name!r}"


def check_alike(
    operation: str, targets: Sequence[tuple[str | None, Value]], sources: Sequence[tuple[str | None, Value]]
) -> None:
    """Raise, naming the parameter, unless there is a source of the same shape and dtype for each target."""
    if len(targets) != len(sources):
        shorter, longer = sorted([targets, sources], key=len)
        raise ValueError(
            f"{operation}: there are {len(targets)} parameters and {len(sources)} values for them, so "
            f"{_label(len(shorter), longer[len(shorter)][0])} has no partner"
        )
    for i, ((name, target), (_, source)) in enumerate(zip(targets, sources, strict=True)):
        if target.shape != source.shape:
            raise ValueError(f"{operation}: {_label(i, name)} has shape {target.shape}, and its value {source.shape}")
        if target.dtype != source.dtype:
            raise TypeError(f"{operation}: {_label(i, name)} is {target.dtype}, and its value {source.dtype}")


def listed(operation: str, role: str, items: Any) -> list[Any]:
    unordered = isinstance(items, (Mapping, Set))
    if unordered or isinstance(items, (Tensor, str)) or hasattr(items, "__array__") or not hasattr(items, "__iter__"):
        raise TypeError(f"{operation}: {role} must be a sequence of tensors, not {type(items).__name__}")
    return list(items)


def _as_source(operation: str, item: Any, i: int, targets: list[tuple[str | None, Value]]) -> Any:
    try:
        return as_operand(item)
    except (TypeError, ValueError, OverflowError) as error:
        label = _label(i, targets[i][0] if i < len(targets) else None)
        raise TypeError(f"{operation}: the value for {label} is no tensor: {error}") from error


def copy_all(operation: str, dst: Any, src: Any) -> None:
    names = None
    if isinstance(dst, Mapping) and isinstance(src, Mapping):
        missing, unknown = [key for key in dst if key not in src], [key for key in src if key not in dst]
        if missing or unknown:
            faults = [f"no value for {missing}"] * bool(missing) + [f"no parameter for {unknown}"] * bool(unknown)
            raise ValueError(f"{operation}: there is {' and '.join(faults)}")
        names, src, dst = list(dst), [src[key] for key in dst], list(dst.values())
    if not isinstance(dst, Store):
        dst = listed(operation, "dst", dst)
        for i, target in enumerate(dst):
            if not isinstance(target, Tensor):
                raise TypeError(f"{operation}: entry {i} of dst is {type(target).__name__}, not a tensor")
            check_target(target, f"{operation}, at {getattr(target, 'name', None) or i!r}")
    targets = dst._entries() if isinstance(dst, Store) else entries_of(dst)
    if names is not None:
        targets = [(name, spec) for name, (_, spec) in zip(names, targets, strict=True)]
    if not isinstance(src, Store):
        src = [_as_source(operation, item, i, targets) for i, item in enumerate(listed(operation, "src", src))]
    check_alike(operation, targets, src._entries() if isinstance(src, Store) else entries_of(src))
    active: Any = recorder()
    if active is not None and active.tracing:
        active.guard = turns.writing
    values = src._fetch() if isinstance(src, Store) else snapshot(src)
    if isinstance(dst, Store):
        dst._publish(values)
        return
    # Whatever can fail or take long, such as a move between devices, comes before the first write.
    values = [
        retain(brought(value, spec, traits.layout_in(target)))
        for value, (_, spec), target in zip(values, targets, dst, strict=True)
    ]
    before = snapshot(dst) if any(value.level > 1 for value in values) else None
    with turns.writing():
        try:
            write_together(dst, values)
        except (ValueError, RuntimeError):  # a transform's value that one of the tensors cannot hold
            if before is not None:
                write_together(dst, before)
            raise
