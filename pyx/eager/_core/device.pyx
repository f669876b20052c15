"""Devices: their names, their memory, and the back ends that run kernels on them."""

cimport eager._core.storage as storages
from eager._core.layout cimport COMPLEX128, DTYPES, FLOAT64
from eager._core.modes cimport Mode
from eager._core.storage cimport SMALL, new_storage, rehearsal

import os

cdef list backends = [None]
cdef Mode default = Mode("default_device")
cdef object finder = None


class Device(str):
    """A place for tensors. It is the string that names it, such as ``"cpu"`` or ``"opencl:0"``.

    ``name`` is the hardware's, ``kind`` is ``"cpu"``, ``"gpu"`` or ``"accelerator"``, and ``memory`` is in bytes.
    """

    __module__ = "eager"

    def __new__(cls, label, name, kind, memory):
        device = str.__new__(cls, label)
        device.name, device.kind, device.memory = name, kind, memory
        return device

    def __repr__(self):
        return f"<device {self}: {self.name}, {self.kind}, {self.memory / 2**30:.1f} GiB>"

    def __reduce__(self):
        return str, (str(self),)


cdef str about_processor(tuple headings):
    try:
        with open("/proc/cpuinfo") as lines:
            for line in lines:
                if line.startswith(headings):
                    return line.partition(":")[2].strip()
    except OSError:
        pass
    return ""


def processor_features():
    """The instruction sets that the processor has, as Linux names them."""
    return set(about_processor(("flags", "Features")).split())


cdef object host = None


def register(new):
    """Add a back end, and return its device's number. ``eager.backends.opencl.backend`` shows what it must provide."""
    global several
    if len(backends) > 127:
        raise RuntimeError("eager can use at most 127 devices")
    backends.append(new)
    several = True
    return len(backends) - 1


def registered():
    return backends[1:]


def set_finder(function):
    """``function(name)`` gives the number of a device other than the CPU, loading its back end if need be."""
    global finder
    finder = function


def defaulting_to(int device):
    """A ``with`` block in which new tensors are made on this device."""
    return default.set(device)


cpdef object backend(int device):
    return backends[device]


cpdef object device_numbered(int device):
    global host
    if device:
        return backends[device].device
    if host is None:
        name = about_processor(("model name",)) or os.uname().machine
        host = Device("cpu", name, "cpu", os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return host


cpdef int default_number() except -1:
    return (default.get() or 0) if several else 0


cpdef int device_number(object device) except -1:
    if device is None:
        return default_number()
    if not isinstance(device, str):
        raise TypeError(f'a device is a name such as "cpu" or "opencl", not {type(device).__name__}')
    return 0 if device == "cpu" else finder(str(device))


cpdef int wait_for(int device) except -1:
    """Return once the device has done all the work that is queued on it."""
    if device:
        backends[device].finish()
    return 0


cdef int check_holds(int device, int type) except -1:
    if (type == FLOAT64 or type == COMPLEX128) and not backends[device].has_float64:
        raise backends[device].lacks_float64(f"a {DTYPES[type]} tensor")
    return 0


cdef Storage device_storage(int device, Py_ssize_t nbytes):
    cdef Storage storage
    if rehearsal() is not None:
        storage = new_storage(nbytes, False)
        rehearsal().devices[storage.serial] = device
        storage.data = device_address(0)
        return storage
    storage = Storage.__new__(Storage)
    storage.nbytes = nbytes
    storage.owner = backends[device].queue.allocate(nbytes)
    storage.data = device_address(storage.owner.number)
    storages.total_bytes += nbytes if nbytes > SMALL else 0
    return storage
