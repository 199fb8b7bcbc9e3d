"""Recipes, the published models as presets, and their settings."""
