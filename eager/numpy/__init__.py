"""NumPy, with the functions and constructors that transforms can follow."""
