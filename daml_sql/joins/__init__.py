"""Counts and samples the rows of a join without building it."""
