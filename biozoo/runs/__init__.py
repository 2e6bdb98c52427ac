"""What runs, comparisons and searches store, and how earlier formats are read. Nothing here imports Keras."""
