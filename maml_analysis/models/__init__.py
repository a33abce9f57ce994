"""Instruments for any PyTorch model."""
