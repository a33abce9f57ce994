"""Learning tasks in sequence: a peer of training, with a journal to resume from."""
