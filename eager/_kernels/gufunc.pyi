from collections.abc import Iterable

from eager._core.value import Value

def loops_of(ufunc: object, signature: str) -> list[tuple[str, int, int]]: ...

class Gufunc:
    def __init__(
        self,
        signature: str,
        loops: Iterable[tuple[str, int, int]],
        *,
        failure: tuple[type[Exception], str] | None = None,
        refusal: tuple[type[Exception], str] | None = None,
        checked: int = 1,
        splits: bool = False,
    ) -> None: ...
    def fill(self, operands: list[Value], results: list[Value], axis: int = -1, single: bool = False) -> bool: ...
