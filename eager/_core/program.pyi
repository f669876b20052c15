from typing import Any

class Program:
    prepared: dict[Any, Any]
    def listing(self) -> tuple[int, tuple[Any, ...], int | None]: ...
