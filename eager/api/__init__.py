"""The public functions, and the methods and NumPy protocols of Tensor."""
