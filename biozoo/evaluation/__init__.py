"""Scoring a classifier on clean, corrupted, shifted and attacked images. See docs/comparing.md."""
