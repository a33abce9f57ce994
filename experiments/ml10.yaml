name: MAML against ANIL on Meta-World ML10
families: [ml10]
methods:
  - maml-trpo
  - anil-trpo
  # As many updates as the others. With no inner loop that is 10M steps.
  - {algo: multitask-trpo, num_iterations: 200, save_every: 200, seeds: 1}
  - {algo: untrained, seeds: 1}
seeds: 1
analyses:
  - adaptation: {metaworld_protocol: true, split: train}
  - adaptation: {metaworld_protocol: true}
  - rep_change:
      {split: train, n_tasks: 20, adapt_steps: 1, eval_episodes: 3, methods: &main [maml-trpo, anil-trpo]}
  - attribution: {split: train, n_tasks: 30, eval_episodes: 3, methods: *main}
  - through_training: {split: train, eval_episodes: 3, methods: *main}
  - continual: {protocol: [sequential, reset], orders: 3, eval_episodes: 5, methods: *main}
