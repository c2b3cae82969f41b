"""One module for each file format. None reads a patient's name, birth date or number."""
