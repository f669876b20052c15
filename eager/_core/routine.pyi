from typing import Any

class Routine:
    prepared: dict[Any, Any]
    def listing(self) -> tuple[int, tuple[Any, ...], int | None]: ...
