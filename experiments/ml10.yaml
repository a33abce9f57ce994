# An eighth of the preset's 20M steps, with one seed and an eighth of the protocol's 40 goals a class.
# To go on, raise num_iterations, seeds or goals_per_class: the study does only what is missing.
name: MAML against ANIL on Meta-World ML10
families: [ml10]
methods: [maml-trpo, anil-trpo, untrained]
seeds: 1
settings: {num_iterations: 25}
analyses:
  - adaptation: {metaworld_protocol: true, goals_per_class: 5, split: train}
  - adaptation: {metaworld_protocol: true, goals_per_class: 5}
  - rep_change:
      {split: train, adapt_steps: 1, eval_episodes: 3, methods: &main [maml-trpo, anil-trpo]}
  - attribution: {split: train, eval_episodes: 3, methods: *main}
