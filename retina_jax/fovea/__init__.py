"""Fovea detection in OCT volumes (Liefers et al. 2017)."""
