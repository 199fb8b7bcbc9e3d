"""Reading logs into `Interactions`, splitting them, and fetching public data sets."""
