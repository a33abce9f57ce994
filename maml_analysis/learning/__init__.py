"""The parts of a method, and the training loop. Nothing here knows files or a run's settings.

Shapes: T tasks, N samples of a task (episodes times steps), K outputs of the policy.
"""
