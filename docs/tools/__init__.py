"""Generators for the reference pages and the tutorial's outputs. `make docs` runs them."""
