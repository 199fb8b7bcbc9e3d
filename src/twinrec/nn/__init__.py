"""The differentiable parts: propagation, encoders, views and losses."""
