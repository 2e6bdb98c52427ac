"""HTML reports and text summaries, generated from a job's output directory. Nothing here imports Keras."""

from biozoo.reports.comparison import summarise_comparison, write_comparison

__all__ = ["summarise_comparison", "write_comparison"]
