"""What a ``with`` block turns on, for its own thread or asyncio task and for the tasks that it starts."""

cimport cython

from contextvars import ContextVar


@cython.final
cdef class Mode:
    """Something that blocks set. Leaving a block restores nothing, so blocks may end in any order and anywhere."""

    def __cinit__(self, str name not None):
        self.variable = ContextVar(name, default=None)

    cdef Setting innermost(self):
        return first_open(self.variable.get()) if self.blocks else None

    cpdef object get(self):
        """The value of the innermost open block, or None."""
        cdef Setting setting = self.innermost()
        return None if setting is None else setting.value

    cpdef list get_all(self):
        """The value of each open block, innermost first."""
        cdef Setting setting = self.innermost()
        cdef list values = []
        while setting is not None:
            values.append(setting.value)
            setting = first_open(setting.outer)
        return values

    def set(self, value):
        """Open a block. It lasts until the result is closed, or left as a context manager."""
        cdef Setting setting = Setting.__new__(Setting)
        setting.mode, setting.value, setting.outer = self, value, self.innermost()
        self.variable.set(setting)
        self.blocks += 1
        return setting


@cython.final
cdef class Setting:
    """One block of a mode."""

    def close(self):
        if self.mode is not None:
            self.mode.blocks -= 1
            self.mode = self.value = None

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.close()


cdef Setting first_open(Setting setting):
    while setting is not None and setting.mode is None:
        setting = setting.outer
    return setting
