"""Dtypes and elementwise functions in OpenCL C."""

import re
from functools import cache
from typing import Any

import numpy as np

from eager._core.dtypes import (
    category_of,
    float_info,
    is_bfloat16,
    is_bool,
    is_complex,
    is_exact,
    is_float,
    is_half,
    is_integer,
)
from eager._core.value import operators
from eager.backends.opencl.driver import source

DType = np.dtype[Any]

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_FLOATS = {"E": "float", "e": "float", "f": "float", "d": "double", "F": "float2", "D": "double2"}
_FILES = {"b": "integer", "i": "integer", "u": "integer", "f": "real", "c": "complex"}
_OPERANDS = {1: ["x"], 2: ["a", "b"], 3: ["c", "a", "b"]}


def c_type(dtype: DType) -> str:
    """The type that holds an element while it is computed with."""
    return _FLOATS.get(dtype.char) or ("" if category_of(dtype) == "i" else "u") + _INTEGERS[dtype.itemsize]


def stored_type(dtype: DType) -> str:
    return "half" if dtype == np.float16 else "ushort" if is_bfloat16(dtype) else c_type(dtype)


def load(dtype: DType, array: str, place: str) -> str:
    if is_bfloat16(dtype):
        return f"from_bfloat16_bits({array}[{place}])"
    return f"vload_half({place}, {array})" if dtype == np.float16 else f"{array}[{place}]"


def store(dtype: DType, value: str, array: str, place: str) -> str:
    if is_bfloat16(dtype):
        return f"{array}[{place}] = bfloat16_bits({value})"
    return f"vstore_half_rte({value}, {place}, {array})" if dtype == np.float16 else f"{array}[{place}] = {value}"


def rounded(dtype: DType, value: str) -> str:
    return f"to_{dtype.name}({value})" if is_half(dtype) else value


def widened(dtype: DType) -> DType:
    return np.dtype(np.float32) if is_half(dtype) else dtype


def element_macros(dtype: DType) -> str:
    """What a hand-written kernel needs to work on any dtype."""
    return (
        f"typedef {c_type(dtype)} T;\n#define Stored {stored_type(dtype)}\n"
        f"#define LOAD(array, place) {load(dtype, '(array)', 'place')}\n"
        f"#define STORE(value, array, place) {store(dtype, 'value', '(array)', 'place')}\n"
        f"#define ROUND(value) {rounded(dtype, 'value')}\n"
    )


def converted(value: str, old: DType, new: DType) -> str:
    """The expression for a cast, with the results of NumPy's."""
    if old == new:
        return value
    if is_bool(new):
        return f"({value}.x != 0 || {value}.y != 0)" if is_complex(old) else f"({value} != 0)"
    if is_complex(old):
        return f"convert_{c_type(new)}({value})" if is_complex(new) else converted(f"{value}.x", _part(old), new)
    if is_complex(new):
        return f"({c_type(new)})({converted(value, old, _part(new))}, 0)"
    if is_half(new):
        exact = old.itemsize < 4 or old == np.float32 or (new == np.float16 and not is_float(old))
        return rounded(new, value if exact else f"{'double' if is_float(old) else 'integer'}_to_odd({value})")
    if is_float(old) and new == np.uint64:
        return f"({value} < 0 ? (ulong)(long){value} : (ulong){value})"
    if is_float(old) and is_integer(new) and new != np.int32:
        return f"({c_type(new)})(long){value}"  # which wraps, where a direct cast is undefined
    return f"({c_type(new)}){value}"


def _part(dtype: DType) -> DType:
    return float_info(dtype).dtype


@cache
def _defined_in(file: str) -> frozenset[str]:
    return frozenset(re.findall(r"^static inline \w+ NAME\((\w+)\)", source(file), re.MULTILINE))


def _macros(dtype: DType) -> dict[str, str]:
    macros = {"T": c_type(dtype), "NAME(name)": f"name##_{dtype.name}"}
    if is_exact(dtype):
        return macros | {"U": "ulong" if dtype.itemsize == 8 else "uint", "BOOLEAN": str(int(is_bool(dtype)))}
    real = c_type(_part(dtype))
    constants = {name: f"M_{name}{'_F' if real == 'float' else ''}" for name in ("PI", "LN2", "LN10")}
    constants["K(literal)"] = "literal##f" if real == "float" else "literal"
    return (
        macros
        | constants
        | {"R": real, "EXP": "exp", "PAIR": f"{real}2", "HALF": str(int(dtype == np.float16) + 2 * is_bfloat16(dtype))}
    )


class Library:
    """The functions that one program calls, each from its row of the table or from the file for its kind of dtype."""

    def __init__(self) -> None:
        self._definitions: dict[DType, dict[str, str]] = {}

    def function(self, name: str, expression: str, dtypes: tuple[DType, ...]) -> str:
        """The C name of a function with these operand dtypes and then this result's."""
        *operands, result = dtypes
        dtype, names = operands[-1], _OPERANDS[len(operands)]
        definitions, file = self._definitions.setdefault(dtype, {}), _FILES[category_of(dtype)]
        if name in _defined_in("special") | _defined_in("activations"):
            if is_complex(dtype):
                raise TypeError(f"{name} of {dtype} runs only on the CPU; move its operands with x.to_device('cpu')")
            definitions["special.cl"] = source("special")
            file = "special" if name in _defined_in("special") else "activations"
        if name in _defined_in(file):
            definitions[file + ".cl"] = source(file)
            expression = f"NAME({name})({', '.join(names)})"
        parameters = ", ".join(f"{c_type(each)} {label}" for each, label in zip(operands, names, strict=True))
        body = expression or f"{name}({', '.join(names)})"
        body = f"({body}) != 0" if is_bool(result) else body
        definitions[name] = f"static inline {c_type(result)} NAME(do_{name})({parameters}) {{ return {body}; }}"
        return f"do_{name}_{dtype.name}"

    def row(self, name: str, *dtypes: DType) -> str:
        """The same for a row of the elementwise table."""
        return self.function(name, operators[name].primitive.expression, dtypes)

    def around(self, body: str) -> str:
        """A whole source: these functions, and then ``body``."""
        lines = [_DOUBLE_TO_ODD] if "double_to_odd" in body else []
        for dtype, definitions in self._definitions.items():
            macros = _macros(dtype)
            lines += [f"#define {name} {value}" for name, value in macros.items()]
            lines += definitions.values()
            lines += [f"#undef {name.partition('(')[0]}" for name in macros]
        return "\n".join([*lines, body])


# A float that is cut short, and marked as inexact in its last bit, can be rounded again with no further error.
_DOUBLE_TO_ODD = """static inline float double_to_odd(double x) {
    const float near = (float)x;
    return as_float((as_uint(near) - (fabs(near) > fabs(x))) | (near != x));
}"""
