"""Ways to choose a few weighted rows that stand for many. Arrays in, arrays out."""
