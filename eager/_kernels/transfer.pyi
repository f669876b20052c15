from eager._core.dispatch import Primitive
from eager._core.value import Value

transfer: Primitive

def on_device(value: Value, device: int) -> Value: ...
