"""Axial length, choroidal thickness or any other number from a fundus photograph (paper 3)."""
