"""The call of a Ref, without the Python frame that would cost as much as a small layer."""

cimport cython


@cython.auto_pickle(False)
cdef class Forwarding:
    _eager_hooks = None     # see nn/hooks.py

    def __call__(self, *args, **kwargs):
        hooks = self._eager_hooks
        return self.construct(*args, **kwargs) if hooks is None else hooks.run(self, self.construct, args, kwargs)

    def __reduce_ex__(self, protocol):
        return object.__reduce_ex__(self, max(protocol, 2))     # the earlier ones would name this class
