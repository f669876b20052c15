"""From a Block to a plan: the launches of its kernels, with buffers and jumps."""
