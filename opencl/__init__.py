"""The OpenCL C sources, installed as ``eager.backends.opencl.kernels``."""
