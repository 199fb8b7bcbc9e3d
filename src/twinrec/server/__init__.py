"""The HTTP server: a thin shell over a saved model."""
