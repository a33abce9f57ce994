"""The settings that most people need, in groups. `--help-all` lists the others after them."""

_WHERE = ("out", "config", "resume", "tag", "workers", "device")
TRAINING = {
    "the method": (
        *("algo", "adapt_layers", "adapt_steps", "inner_lr", "outer_lr", "trial_episodes"),
    ),
    "the tasks": ("env", "vary", "env_kwargs", "max_path_length", "data", "ways", "shots"),
    "the network": ("network", "hidden_sizes", "activation", "init_from"),
    "how much": ("num_iterations", "meta_batch_size", "adapt_batch_size", "seed", "save_every"),
    "where": _WHERE,
}
SELDOM_NEEDED = (
    "probe_steps",
    "curve_points",
    "normalize",
    "transfer_layers",
    "sparse",
    "goals",
    "protocol",
    "reveal_task",
)
"""Of an analysis's own settings."""
ANALYSIS = {
    "the tasks": ("checkpoint", "split", "n_tasks", "classes", "seed"),
    "adapting and scoring": (
        *("adapt_steps", "adapt_layers", "adapt_with", "adapt_batch_size"),
        *("eval_episodes", "step_scale"),
    ),
    "where": _WHERE,
}
