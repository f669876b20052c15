from eager._core.value import Value

def pool(
    spreads: bool, moved: Value, keys: Value, out: Value, down: tuple[int, ...], across: tuple[int, ...]
) -> None: ...
