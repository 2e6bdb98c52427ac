"""Training: reproducible, resumable, and compiled once however many seeds follow. See docs/training.md."""
