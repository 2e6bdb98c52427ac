"""The studies behind docs/studies and the shipped weights. Run each as `python -m training.NAME`."""
