"""Finds calls in SQL text and splices their results back."""
