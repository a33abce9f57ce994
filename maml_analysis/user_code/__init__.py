"""A user's own code: finding it, identifying it, and calling it."""
