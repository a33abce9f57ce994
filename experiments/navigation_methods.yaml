name: Methods and baselines on 2-D navigation
methods:
  [maml-trpo, anil-trpo, maml-vpg, anil-vpg, maml-ppo, anil-ppo, boil-trpo, cavia-trpo,
   metasgd-trpo, promp, untrained, multitask-trpo, oracle-trpo]
settings: {save_every: 100}
analyses:
  - adaptation:
      {n_tasks: 200, adapt_steps: 1, step_scales: [0, 0.3, 1, 3],
       methods: [maml-trpo, anil-trpo, maml-vpg, anil-vpg, maml-ppo, anil-ppo, boil-trpo, cavia-trpo,
                 metasgd-trpo, promp, multitask-trpo, oracle-trpo]}
  - adaptation: {n_tasks: 200, adapt_steps: 1, step_scales: [1, 3, 10, 30, 100], methods: [untrained]}
