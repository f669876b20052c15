"""What runs a loop nest or a kernel: LLVM on the CPU, and OpenCL on a device."""
