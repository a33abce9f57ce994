name: Which similarity measure tracks a policy's behaviour?
methods:
  - {algo: maml-trpo, label: "maml-trpo, ReLU", activation: relu}
  - {algo: maml-trpo, label: "maml-trpo, tanh", activation: tanh}
families: [navigation]
seeds: 3
settings: {num_iterations: 40}
analyses: [grounding]
