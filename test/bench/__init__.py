"""make bench: pushidx beside its peers.  docs/performance.md describes the method."""
