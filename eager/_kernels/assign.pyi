from eager._core.dispatch import Primitive
from eager._core.value import Value

full: Primitive

def zeros_like(model: Value) -> Value: ...
