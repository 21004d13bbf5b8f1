"""One file per way of clustering a pool."""
