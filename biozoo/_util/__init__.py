"""Utilities that are independent of images and models: files, logging, validation and devices."""
