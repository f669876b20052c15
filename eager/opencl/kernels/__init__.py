"""The OpenCL C sources, installed as ``eager.opencl.kernels``."""
