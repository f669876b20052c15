from eager._core.dispatch import Primitive
from eager._core.value import Value

full: Primitive
update: Primitive
viewing: Primitive

class Update(Primitive): ...

class InPlace(Update):
    operation: Primitive

def zeros_like(model: Value) -> Value: ...
def accumulator() -> Primitive: ...
def add_into(target: Value, source: Value) -> None: ...
