"""A user's own Gymnasium environment as a task family."""
