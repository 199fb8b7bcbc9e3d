"""From a log and a recipe to a `Recommender`."""
