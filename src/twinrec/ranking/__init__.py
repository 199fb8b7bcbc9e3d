"""Masked top-k selection and the metrics."""
