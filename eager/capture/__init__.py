"""Running a user's own ``if``, ``while`` and ``for`` on data that ``vmap`` or ``jit`` hides."""
