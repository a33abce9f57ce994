name: MAML against ANIL on Meta-World ML10
presets: 1
families: [ml10]
methods:
  - maml-trpo
  - anil-trpo
  # With no inner loop an iteration has half the steps, so 20M take twice as many.
  - {algo: multitask-trpo, num_iterations: 400, save_every: 200, seeds: 1}
  - {algo: untrained, seeds: 1}
seeds: 3
analyses:
  - adaptation: {metaworld_protocol: true, actions: sampled, split: train}
  - adaptation: {metaworld_protocol: true, actions: sampled}
  - rep_change:
      {methods: &main [maml-trpo, anil-trpo], split: train, n_tasks: 20, adapt_steps: 1, eval_episodes: 3}
  - attribution: {methods: *main, split: train, n_tasks: 30, eval_episodes: 3}
  - through_training: {methods: *main, seeds: 1, split: train, eval_episodes: 3}
  - continual: {methods: *main, protocol: [sequential, reset], orders: 3, eval_episodes: 5}
