"""One file per way of choosing rows."""
