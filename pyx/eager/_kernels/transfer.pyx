"""Moving values between devices."""

cimport cython
from cpython.object cimport PyObject

from eager._core.dispatch cimport Primitive, Pull, apply1, expect
from eager._core.layout cimport DTYPES, type_of
from eager._core.memory cimport packed_copy, resident
from eager._core.value cimport abstract
from eager._kernels.pointwise cimport cast, check_fits


@cython.final
cdef class Transfer(Primitive):
    """Its parameters are ``(device, dtype)``. It converts on the CPU, since a device may lack one of the dtypes."""

    def axes(self, operands, params):
        return ("",), ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        check_fits(<Value>operands[0], type_of(params[1]))
        return abstract((<Value>operands[0]).dims, (<Value>operands[0]).ndim, type_of(params[1]), params[0])

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params), value = resident(<Value>operands[0], 0)
        if value.type != result.type or (<Value>operands[0]).device == result.device:
            value = packed_copy(value, result.type)
        return resident(value, result.device)

    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, <Value>cotangent)


cdef Value placed(Value value, int type, int device):
    return cast(value, type) if value.device == device else apply1(TRANSFER, value, (device, DTYPES[type]))


def on_device(Value value not None, int device):
    """``value`` on a device."""
    return value if value.device == device else placed(value, value.type, device)


cdef Primitive TRANSFER = Transfer("to_device", linear=1)
TRANSFER.reversible = True
transfer = TRANSFER
