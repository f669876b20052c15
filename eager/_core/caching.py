"""A property that is computed once, and takes no lock."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Threads that race may each compute the value. All of them get the one that was stored first.

        Python 3.11's has one lock for all instances of a class. Two threads deadlock on those where properties use
        each other, as a Block's do through the loops in it.
        """

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            known = instance.__dict__
            if self.attrname in known:  # reached through super()
                return known[self.attrname]
            return known.setdefault(self.attrname, self.func(instance))
