"""From relations to arrays: scanning, row keys and encoding."""
