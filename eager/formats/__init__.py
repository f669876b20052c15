"""Other frameworks' files. Each module has ``encoded(state, array_of)`` and ``decoded(file, tensor_of)``."""
