name: MAML against ANIL on bandits and tabular MDPs
methods: [maml-trpo, anil-trpo, {algo: untrained, seeds: 5}]
families: [bandit-k5-n10, bandit-k5-n100, tabular-mdp]
seeds: 10
settings: {save_every: 100}
analyses:
  - adaptation: &one_step {n_tasks: 200, adapt_steps: 1, methods: [maml-trpo, anil-trpo]}
  # The untrained policy was trained for no inner rate, so its own is tuned on training tasks.
  - adaptation:
      {<<: *one_step, step_scales: [10, 30, 100, 300, 1000, 3000], tuning_tasks: 100, methods: [untrained]}
  - attribution: {n_tasks: 30, methods: [maml-trpo]}
