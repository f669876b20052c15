"""The readers-writer lock of those batch copies that take more than rebinding."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class _Turn:
    def __init__(self, writes: bool) -> None:
        self.writes = writes


class Turns:
    """First come, first served, except that neighbouring readers go together. So nobody starves."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.users: list[_Turn] = []  # those that have it or wait for it, in order
        self._changed = threading.Condition()

    def _is_due(self, turn: _Turn) -> bool:
        ahead = self.users[: self.users.index(turn)]
        return not any(turn.writes or other.writes for other in ahead)

    @contextmanager
    def _taking(self, turn: _Turn) -> Iterator[None]:
        users, changed = self.users, self._changed
        try:
            with changed:
                users.append(turn)
                changed.wait_for(lambda: self._is_due(turn))
            yield
        finally:
            with changed:
                if turn in users:
                    users.remove(turn)
                changed.notify_all()

    def reading(self) -> AbstractContextManager[None]:
        return self._taking(_Turn(writes=False))

    def writing(self) -> AbstractContextManager[None]:
        return self._taking(_Turn(writes=True))


turns = Turns()
os.register_at_fork(after_in_child=turns.reset)
