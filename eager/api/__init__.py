"""The functions of the top level, and what the submodules share."""
