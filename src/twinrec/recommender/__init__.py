"""The trained, immutable model: recommend, evaluate, save and load."""
