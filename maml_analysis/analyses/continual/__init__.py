"""Adapting to tasks in sequence: forgetting, transfer, recovery, plasticity and drift."""
