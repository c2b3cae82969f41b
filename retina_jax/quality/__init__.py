"""Quality control of fundus photographs (paper 3)."""
