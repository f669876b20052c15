from eager._core.dispatch import Primitive

window_start: Primitive
