from eager._core.dispatch import Primitive

as_number: Primitive
within: Primitive
