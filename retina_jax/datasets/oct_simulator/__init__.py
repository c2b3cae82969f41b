"""Simulated OCT with known truth: an eye is drawn, cut into sections, and imaged.

Lengths are in µm. The foveal centre is at x = y = 0, x runs along a B-scan, and depth increases
towards the choroid. Sizes are plausible rather than fitted, and vary more than real eyes do.
"""
