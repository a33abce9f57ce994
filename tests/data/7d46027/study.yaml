# study/ is what commit 7d46027 wrote for this file, less its PDFs and most of its PNGs.
name: Format version 1
methods:
  - maml-trpo
  - {algo: anil-vpg, first_order: true}
seeds: 2
settings:
  {num_iterations: 2, meta_batch_size: 3, adapt_batch_size: 4, max_path_length: 8, hidden_sizes: [8, 8]}
analyses:
  adaptation: {n_tasks: 3, eval_episodes: 3}
  attribution: {n_tasks: 3, eval_episodes: 3, methods: [anil-vpg]}
  continual: {n_tasks: 3, orders: 2, adapt_steps: 1, eval_episodes: 3, methods: [maml-trpo]}
