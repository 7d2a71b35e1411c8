"""make demo, make shell and make web: pushidx on a temporary server."""
