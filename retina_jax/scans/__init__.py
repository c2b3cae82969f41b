"""Scans and their readers: NumPy, no JAX."""
