name: MAML against ANIL on bandits and tabular MDPs
presets: 1
methods: [maml-trpo, anil-trpo, untrained]
families: [bandit-k5-n10, {env: bandit-k5-n100, seeds: 1}, tabular-mdp]
seeds: 5
settings: {save_every: 100}
analyses:
  - adaptation: {n_tasks: 200, adapt_steps: 1, methods: [maml-trpo, anil-trpo]}
  - adaptation:
      {n_tasks: 200, adapt_steps: 1, step_scales: [10, 30, 100, 300, 1000], methods: [untrained]}
  - attribution: {n_tasks: 50, methods: [maml-trpo]}
