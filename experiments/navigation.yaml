name: Methods, baselines and every analysis on 2-D navigation
presets: 1
methods:
  - maml-trpo
  - anil-trpo
  - {algo: maml-trpo, label: maml-trpo-tanh, activation: tanh}
  - {algo: anil-trpo, label: anil-trpo-tanh, activation: tanh}
  - maml-vpg
  - anil-vpg
  - maml-ppo
  - anil-ppo
  - boil-trpo
  - cavia-trpo
  - metasgd-trpo
  - promp
  - untrained
  - multitask-trpo
  - oracle-trpo
seeds: 5
analyses:
  # 40 episodes a step, at half the rate after the first, as in the MAML paper.
  - adaptation:
      n_tasks: 100
      adapt_batch_size: 40
      methods: [maml-trpo, anil-trpo, maml-trpo-tanh, anil-trpo-tanh, maml-vpg, anil-vpg, maml-ppo,
                anil-ppo, boil-trpo, cavia-trpo, metasgd-trpo, promp]
  # The baselines were trained for no inner rate, so theirs is tuned on training tasks.
  - adaptation:
      n_tasks: 100
      adapt_batch_size: 40
      step_scales: [0, 0.3, 1, 3, 10]
      methods: [untrained, multitask-trpo, oracle-trpo]
  - rep_change:
      adapt_steps: 1
      methods: &main [maml-trpo, anil-trpo, maml-trpo-tanh, anil-trpo-tanh]
  - attribution: {methods: *main}
  - probe: {methods: *main}
  - through_training: {n_tasks: 10, methods: *main}
  - between_runs: {n_tasks: 10, other_checkpoint: 0, methods: *main}
  - continual: {protocol: [sequential, reset], methods: *main}
