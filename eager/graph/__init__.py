"""Graph mode: ``fuse`` and ``jit``, and the planner that they share."""
