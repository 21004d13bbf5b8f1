"""The acquisition loop and its policies. Arrays in, arrays out."""
