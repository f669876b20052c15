"""Nested tuples, namedtuples, lists and dicts. None is an empty tree, and anything else is a leaf."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from eager._core.parameter import ParameterTuple

_BRANCHES = (tuple, list, dict)


def rebuild(model: Any, children: Iterable[Any]) -> Any:
    if isinstance(model, defaultdict):
        return type(model)(model.default_factory, zip(model, children, strict=True))
    if isinstance(model, dict):
        return type(model)(dict(zip(model, children, strict=True)))
    if hasattr(model, "_fields"):
        return model._make(children)
    # A ParameterTuple's gradients are no Parameters.
    return tuple(children) if isinstance(model, ParameterTuple) else type(model)(children)


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """``tree`` with ``function`` applied to each leaf, in order."""
    if not isinstance(tree, _BRANCHES):
        return None if tree is None else function(tree)
    children = [tree_map(function, child) for child in (tree.values() if isinstance(tree, dict) else tree)]
    return tuple(children) if type(tree) is tuple else rebuild(tree, children)


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, _BRANCHES):
        return [] if tree is None else [tree]
    return [leaf for child in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(child)]


def unflatten(model: Any, items: Iterable[Any]) -> Any:
    """A tree like ``model`` with ``items`` as its leaves."""
    supply = iter(items)
    return tree_map(lambda _: next(supply), model)


def matching_leaves(what: str, other: Any, tree: Any, *, prefix: bool = False) -> list[Any]:
    """The leaf of ``other`` for each leaf of ``tree``.

    With ``prefix``, a leaf of ``other``, None included, may stand for a whole branch of ``tree``.
    """
    if prefix and not isinstance(other, _BRANCHES):
        return [other] * len(leaves(tree))
    if not isinstance(tree, _BRANCHES):
        if prefix or (tree is None) != (other is None):
            raise _mismatch(what, other, tree)
        return [] if tree is None else [other]
    if isinstance(tree, dict):
        if not isinstance(other, dict) or other.keys() != tree.keys():
            raise _mismatch(what, other, tree)
        pairs = [(other[key], tree[key]) for key in tree]
    elif isinstance(other, (tuple, list)) and len(other) == len(tree):
        pairs = list(zip(other, tree, strict=True))
    else:
        raise _mismatch(what, other, tree)
    return [leaf for mine, theirs in pairs for leaf in matching_leaves(what, mine, theirs, prefix=prefix)]


def _mismatch(what: str, other: Any, tree: Any) -> ValueError:
    def outline(node: Any) -> str:
        if isinstance(node, dict):
            return f"a dict with keys {list(node)}"
        if isinstance(node, _BRANCHES):
            return f"a {type(node).__name__} of {len(node)}"
        return "None" if node is None else "a single value"

    return ValueError(f"{what} has {outline(other)} where {outline(tree)} is needed")
