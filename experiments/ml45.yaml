name: MAML-PPO on Meta-World ML45
families: [ml45]
methods: [maml-ppo]
analyses:
  # The step learns from the start of each episode, as in training. The protocol's own are whole.
  - adaptation: &protocol {metaworld_protocol: true, adapt_path_length: 150}
  # A quarter of the protocol's goals, since there are nine times as many classes.
  - adaptation: {<<: *protocol, split: train, goals_per_class: 10}
figures:
  all: {labels: {"maml-ppo, multi-task start": MAML-PPO}}
