name: The presets for bandits and tabular MDPs
methods: [maml-trpo, anil-trpo, untrained]
families: [bandit-k5-n10, bandit-k5-n100, tabular-mdp]
settings: {save_every: 100}
analyses:
  - adaptation: {n_tasks: 500, adapt_steps: 1, methods: [maml-trpo, anil-trpo]}
  - adaptation: {n_tasks: 500, adapt_steps: 1, step_scales: [10, 30, 100, 300, 1000], methods: [untrained]}
