"""Comparing, tuning and reproducing models, and the reports that come of it."""
