name: MAML against ANIL on 2-D navigation
methods: [maml-trpo, anil-trpo]
families: [navigation]
seeds: 3
settings:
  num_iterations: 30
analyses:
  adaptation: {}
  rep_change: {n_tasks: 10}
  attribution: {}
  continual: {}
