"""Other frameworks' files. Each public module has ``encoded(state, array_of)`` and ``decoded(file, tensor_of)``."""
