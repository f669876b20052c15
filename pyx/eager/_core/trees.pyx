"""Nested tuples, namedtuples, lists and dicts. None is an empty tree, and anything else is a leaf.

A ``Nest`` also sees into dataclasses. That depends on what they hold and on who asks, so it decides once, and its
outline keeps the answer.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Keys, PyDict_Values

from eager._core.ref cimport Ref

from collections import defaultdict

from eager._core.parameter import ParameterTuple
from eager._core.records import assign, attributes, holds_numbers, is_number, is_record

cnp.import_array()

cdef enum:
    DEEPEST = 200

# Containers, each with what it held at one moment: a dict, or for a sequence a tuple.
Branches = list


@cython.final
cdef class Record(dict):
    """A dataclass instance in an outline."""

    cdef object kind


@cython.final
cdef class Fixed:
    """A part of an outline that is no leaf and is passed on as it is, such as a dataclass's string."""

    cdef object item


cdef inline bint is_branch(object node) noexcept:
    return isinstance(node, (tuple, list, dict))


cdef tuple children_of(object branch, int depth):
    # A tuple of our own, since a function that is being mapped could change a list.
    if depth > DEEPEST:
        raise ValueError(f"these tuples, lists and dicts are nested more than {<int>DEEPEST} deep, or hold themselves")
    if type(branch) is dict:
        return tuple(PyDict_Values(branch))
    return branch if type(branch) is tuple else tuple(branch.values() if isinstance(branch, dict) else branch)


def rebuild(model, children):
    """A branch of the kind of ``model``, and with its keys."""
    if type(model) is Record:
        return assign(object.__new__((<Record>model).kind), zip(model, children, strict=True))
    if isinstance(model, defaultdict):
        return type(model)(model.default_factory, zip(model, children, strict=True))
    if isinstance(model, dict):
        return type(model)(dict(zip(model, children, strict=True)))
    if hasattr(model, "_fields"):
        return model._make(children)
    # A ParameterTuple's gradients are no Parameters.
    return tuple(children) if isinstance(model, ParameterTuple) else type(model)(children)


cdef inline object assembled(object model, list children):
    if type(model) is dict and len(<dict>model) == len(children):
        return {key: children[i] for i, key in enumerate(<dict>model)}
    return tuple(children) if type(model) is tuple else children if type(model) is list else rebuild(model, children)


cdef object mapped(object function, object supply, object tree, int depth):
    if not is_branch(tree):
        if type(tree) is Fixed:
            return (<Fixed>tree).item
        return None if tree is None else next(supply) if function is None else function(tree)
    cdef list children = [mapped(function, supply, child, depth + 1) for child in children_of(tree, depth)]
    return assembled(tree, children)


cpdef object tree_map(function, tree):
    """``tree`` with ``function`` applied to each leaf, in order."""
    if function is None:
        raise TypeError("tree_map: expected a function, not None")
    return mapped(function, None, tree, 0)


cpdef object unflatten(model, items):
    """A tree like ``model`` with ``items`` as its leaves."""
    return mapped(None, iter(items), model, 0)


cdef list collect(list found, object tree, int depth):
    if is_branch(tree):
        for child in children_of(tree, depth):
            collect(found, child, depth + 1)
    elif tree is not None and type(tree) is not Fixed:
        found.append(tree)
    return found


cpdef list leaves(tree):
    return collect([], tree, 0)


cdef list match(list found, str what, object other, object tree, bint prefix, int depth):
    if type(tree) is Fixed:
        return found
    if type(tree) is Record and type(other) is (<Record>tree).kind:
        other = attributes(other)
    elif prefix and type(other) is not int and is_record(other):
        raise mismatch(what, other, tree)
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
    if type(node) is Record:
        return f"a {(<Record>node).kind.__name__} with attributes {list(node)}"
    if is_record(node):
        return f"a {type(node).__name__}"
    if isinstance(node, dict):
        return f"a dict with keys {list(node)}"
    if is_branch(node):
        return f"a {type(node).__name__} of {len(node)}"
    return "None" if node is None else "a single value"


cdef object mismatch(str what, object other, object tree):
    return ValueError(f"{what} has {described(other)} where {described(tree)} is needed")


cdef Record record_of(object kind, object items):
    cdef Record record = Record(items)
    record.kind = kind
    return record


def shell_of(branch):
    """A model for ``rebuild`` that keeps nothing of what this container or dataclass holds."""
    if is_branch(branch):
        return rebuild(branch, [0] * len(branch))
    return record_of(type(branch), dict.fromkeys(attributes(branch)))


@cython.final
cdef class Nest:
    """A tree taken apart. A dataclass is a branch if ``opens`` says so; by default, if it holds numbers.

    In a ``numeric`` nest, whatever else a dataclass holds is part of the outline and no leaf.
    """

    def __cinit__(self):
        self.leaves = []

    def __init__(self, tree, opens=None, *, bint numeric=True):
        self.opens, self.numeric = opens, numeric
        self.outline = self.walk(tree, False, 0)

    cdef object walk(self, object tree, bint in_record, int depth):
        cdef list children
        cdef Fixed fixed
        if tree is None:
            return None
        if is_branch(tree):
            self.mutable |= not isinstance(tree, tuple)
            children = [self.walk(child, in_record, depth + 1) for child in children_of(tree, depth)]
            return assembled(tree, children)
        if not isinstance(tree, (Ref, float, cnp.ndarray)):
            if not isinstance(tree, (int, str)) and is_record(tree) and (self.opens or holds_numbers)(tree):
                self.mutable, self.has_records, held = True, True, attributes(tree)
                children = [self.walk(child, True, depth + 1) for child in children_of(held, depth)]
                return record_of(type(tree), zip(held, children))
            if in_record and self.numeric and not is_number(tree):
                fixed = Fixed.__new__(Fixed)
                fixed.item = tree
                return fixed
        self.leaves.append(tree)
        return 0

    cpdef object rebuilt(self, items):
        """The tree in new containers, with ``items`` as its leaves."""
        if self.flat and type(items) is list and len(<list>items) == len(<tuple>self.outline):
            return tuple(<list>items)
        return mapped(None, iter(items), self.outline, 0)

    cpdef list branches(self, tree):
        """Each container of the tree, or of one rebuilt from it, with what it holds now."""
        return note_branches([], self.outline, tree) if is_branch(self.outline) else []


cdef Nest nest_of(object tree):
    cdef Nest nest = Nest.__new__(Nest)
    nest.numeric = True
    if type(tree) is tuple and are_arrays(<tuple>tree):
        nest.flat, nest.outline = True, (0,) * len(<tuple>tree)
        nest.leaves.extend(tree)
    else:
        nest.outline = nest.walk(tree, False, 0)
    return nest


cdef inline bint are_arrays(tuple items) noexcept:
    for item in items:
        if not isinstance(item, (Ref, float, cnp.ndarray)):
            return False
    return True


cdef object held_by(object branch):
    if isinstance(branch, dict):
        return (<dict>branch).copy() if type(branch) is dict else dict(branch)
    return tuple(branch) if is_branch(branch) else attributes(branch)


cdef list note_branches(list found, object outline, object tree):
    cdef tuple models = children_of(outline, 0), children
    cdef Py_ssize_t i
    held = held_by(tree)
    found.append((tree, held))
    children = children_of(held, 0)
    for i in range(len(models)):
        if is_branch(models[i]):
            note_branches(found, models[i], children[i])
    return found


cdef bint are_same(tuple first, tuple second) noexcept:
    cdef Py_ssize_t i
    if len(first) != len(second):
        return False
    for i in range(len(first)):
        if first[i] is not second[i]:
            return False
    return True


cpdef bint is_intact(branch, before) except -1:
    """Whether a container still holds the very objects of ``before``."""
    if branch is before:
        return True     # a tuple
    now = branch if is_branch(branch) else attributes(branch)
    if isinstance(now, dict) and (PyDict_Keys(now) if type(now) is dict else list(now)) != PyDict_Keys(before):
        return False
    return are_same(children_of(now, 0), children_of(before, 0))


cpdef bint is_edited(list branches) except -1:
    for branch, before in branches:
        if not is_intact(branch, before):
            return True
    return False
