# Part of ref.pyx: roots that tell a watcher of each read and write. See `transforms/control/ties.py`.

cdef dict watchers = {}     # by the root's address


cdef inline bint is_tied(Ref root) except -1:
    return root.watched and len(watchers) and <size_t><void*>root in watchers


def watcher_of(Ref root not None):
    return watchers.get(<size_t><void*>root)


def watch(Ref root not None, watcher):
    """Call ``watcher.reading()`` before each read, and ``written(primitive, others, params)`` after each write.

    The watcher must call ``unwatch`` when the root goes.
    """
    if root.root is not None or is_tied(root):
        raise ValueError("only a root can be watched, and only once")
    watchers[<size_t><void*>root] = watcher
    root.watched += 1


def unwatch(size_t address, Ref root):
    """``root`` is None if it has gone."""
    if watchers.pop(address, None) is not None and <size_t><void*>root == address:
        root.watched -= 1
