"""Nested tuples, namedtuples, lists and dicts. None is an empty tree, and anything else is a leaf."""

from collections import defaultdict
from itertools import repeat

from eager._core.parameter import ParameterTuple


cdef enum:
    DEEPEST = 200

cdef object ZEROS = repeat(0)


cdef inline bint is_branch(object node) noexcept:
    return isinstance(node, (tuple, list, dict))


cdef tuple children_of(object branch, int depth):
    # A tuple of our own, since a function that is being mapped could change a list.
    if depth > DEEPEST:
        raise ValueError(f"these tuples, lists and dicts are nested more than {<int>DEEPEST} deep, or hold themselves")
    return branch if type(branch) is tuple else tuple(branch.values() if isinstance(branch, dict) else branch)


def rebuild(model, children):
    """A branch of the kind of ``model``, and with its keys."""
    if isinstance(model, defaultdict):
        return type(model)(model.default_factory, zip(model, children, strict=True))
    if isinstance(model, dict):
        return type(model)(dict(zip(model, children, strict=True)))
    if hasattr(model, "_fields"):
        return model._make(children)
    # A ParameterTuple's gradients are no Parameters.
    return tuple(children) if isinstance(model, ParameterTuple) else type(model)(children)


cdef object mapped(object function, object supply, object tree, int depth):
    if not is_branch(tree):
        return None if tree is None else next(supply) if function is None else function(tree)
    cdef list children = [mapped(function, supply, child, depth + 1) for child in children_of(tree, depth)]
    return tuple(children) if type(tree) is tuple else children if type(tree) is list else rebuild(tree, children)


cpdef object tree_map(function, tree):
    """``tree`` with ``function`` applied to each leaf, in order."""
    if function is None:
        raise TypeError("tree_map: expected a function, not None")
    return mapped(function, None, tree, 0)


cpdef object unflatten(model, items):
    """A tree like ``model`` with ``items`` as its leaves."""
    return mapped(None, iter(items), model, 0)


cdef object outline_of(object tree):
    return mapped(None, ZEROS, tree, 0)


cdef list collect(list found, object tree, int depth):
    if is_branch(tree):
        for child in children_of(tree, depth):
            collect(found, child, depth + 1)
    elif tree is not None:
        found.append(tree)
    return found


cpdef list leaves(tree):
    return collect([], tree, 0)


cdef list match(list found, str what, object other, object tree, bint prefix, int depth):
    if prefix and not is_branch(other):
        found.extend([other] * len(collect([], tree, depth)))
    elif not is_branch(tree):
        if prefix or (tree is None) != (other is None):
            raise mismatch(what, other, tree)
        if tree is not None:
            found.append(other)
    else:
        if isinstance(tree, dict) and isinstance(other, dict) and other.keys() == tree.keys():
            other = [other[key] for key in tree]
        elif isinstance(tree, dict) or not isinstance(other, (tuple, list)) or len(other) != len(tree):
            raise mismatch(what, other, tree)
        for mine, theirs in zip(other, children_of(tree, depth)):
            match(found, what, mine, theirs, prefix, depth + 1)
    return found


cdef list leaves_like(str what, object other, object tree):
    return match([], what, other, tree, False, 0)


def matching_leaves(str what, other, tree, *, bint prefix=False):
    """The leaf of ``other`` for each leaf of ``tree``.

    With ``prefix``, a leaf of ``other``, None included, may stand for a whole branch of ``tree``.
    """
    return match([], what, other, tree, prefix, 0)


cdef str described(object node):
    if isinstance(node, dict):
        return f"a dict with keys {list(node)}"
    if is_branch(node):
        return f"a {type(node).__name__} of {len(node)}"
    return "None" if node is None else "a single value"


cdef object mismatch(str what, object other, object tree):
    return ValueError(f"{what} has {described(other)} where {described(tree)} is needed")
