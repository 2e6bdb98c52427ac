"""Training several models over several seeds, and scoring them on the same images. See docs/comparing.md."""
