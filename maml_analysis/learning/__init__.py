"""The policy, the inner and outer steps, and the training loop. Nothing here touches files.

Shapes: T tasks, N samples of a task (episodes times steps), K outputs of the policy.
"""
