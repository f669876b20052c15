"""The CPU's back end: it prints a loop nest for LLVM, and compiles, caches and loads the code."""
