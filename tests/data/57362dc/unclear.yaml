# unclear/ is what commit 57362dc wrote for this file, less its drawings.
methods:
  - {algo: maml-vpg, label: Measured}
  - {algo: maml-vpg, label: Slow, inner_lr: 0.01}
  - {algo: maml-vpg, label: Fast, inner_lr: 0.5}
settings:
  {num_iterations: 1, meta_batch_size: 2, adapt_batch_size: 2, max_path_length: 5, hidden_sizes: [32], layer_norm: true}
analyses:
  - adaptation: {n_tasks: 2, eval_episodes: 2, adapt_steps: 1, methods: [Measured]}
  - adaptation: {n_tasks: 2, eval_episodes: 2, adapt_steps: 2, methods: [Slow, Fast]}
