"""Finding duplicates, leaks, wrong labels, blank images and outliers in a data set. See docs/audit.md."""
