"""Speed, as ratios to stock baselines measured in the same run. See docs/speed.md."""
