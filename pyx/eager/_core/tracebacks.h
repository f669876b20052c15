/* setup.py puts this before every module, from Python 3.12 on.
   A worker of the pool has a thread state only while it holds the GIL, so its exception is gone by the time that Cython
   adds to the traceback (`native.pyx` raises it again in the caller). Python would then follow a null pointer. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define PyTraceBack_Here(frame) (PyErr_Occurred() ? PyTraceBack_Here(frame) : 0)
