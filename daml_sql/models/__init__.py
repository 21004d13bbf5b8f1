"""Estimators, online updates and metrics. Arrays in, arrays out."""
