"""The primitives whose rules are in Python: the elementwise table, reductions, windows, linear algebra and more."""
