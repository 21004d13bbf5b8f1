"""The only code that reads or writes the `daml.*` tables."""
