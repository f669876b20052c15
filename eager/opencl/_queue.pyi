from typing import Any

import pyopencl as cl

from eager._core.value import Value

class Queue:
    name: str
    context: cl.Context
    commands: cl.CommandQueue
    pool: Any
    capacity: int
    def __init__(self, name: str, context: cl.Context, capacity: int, spare: int) -> None: ...
    def finish(self) -> None: ...

class Launch:
    def __init__(self, queue: Queue, kernel: cl.Kernel, groups: int, group: int, arguments: list[Any]) -> None: ...
    def __call__(self, *values: Value) -> None: ...

def check_process() -> int: ...
def layout_key(values: list[Value], space: Value) -> bytes: ...
