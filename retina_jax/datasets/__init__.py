"""Manifests, splits, simulators, TFDS builders and the input pipeline."""
