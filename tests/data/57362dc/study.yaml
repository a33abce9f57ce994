# study/ is what commit 57362dc wrote for this file, less its drawings and its sequences.
name: Format version 1
methods:
  - {algo: maml-vpg, seeds: 2}
  - {algo: anil-vpg, label: Warm, init_from: study/runs/navigation/maml-vpg/seed0}
  - untrained
settings: {num_iterations: 2, meta_batch_size: 2, adapt_batch_size: 2, max_path_length: 5, hidden_sizes: [4]}
analyses:
  - adaptation: &small {n_tasks: 2, eval_episodes: 2, adapt_steps: 1, methods: [maml-vpg, Warm]}
  - adaptation: &tuned {<<: *small, step_scales: [0, 1], methods: [untrained]}
  - adaptation: {<<: *tuned, split: train}
  - between_runs: {n_tasks: 2, eval_episodes: 2, other: study/runs/navigation/maml-vpg/seed1, methods: [Warm]}
  - continual:
      {learner: ppo, n_tasks: 2, steps_per_task: 20, eval_episodes: 2, transfer: false,
       sweep: {remedy: [none, l2]}, methods: [untrained]}
