"""Times ``eager`` beside its peers. Run ``python -m benchmarks [section ...]``."""
