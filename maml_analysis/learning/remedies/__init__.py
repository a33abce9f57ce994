"""Remedies against forgetting, and against the loss of plasticity."""
