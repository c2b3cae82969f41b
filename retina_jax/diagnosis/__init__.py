"""AMD and DME diagnosis from OCT B-scans (paper 2)."""
