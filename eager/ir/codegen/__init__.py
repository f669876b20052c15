"""Machine code for Blocks: they are lowered to loop nests, which are printed for LLVM."""
