"""Measurements of speed and accuracy. They are run by hand, never by the tests."""
