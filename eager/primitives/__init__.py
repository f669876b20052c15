"""The primitives that are defined in Python: the elementwise table, reductions and normalisation."""
