"""The OpenCL back end. Nothing here is imported until a device is asked for."""
