name: Every pair of inner and outer step on 2-D navigation
presets: 1
methods: [maml-trpo]
sweep:
  inner: [vpg, ppo, trpo]
  outer: [vpg, ppo, trpo]
settings:
  {num_iterations: 20, meta_batch_size: 10, save_every: 100, fisher_fraction: 0.2, cg_damping: 1e-5}
analyses:
  adaptation: {n_tasks: 100, adapt_steps: 1, step_scales: [0.3, 1, 3]}
