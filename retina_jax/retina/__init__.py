"""Retina segmentation, flattening and cropping (paper 2)."""
