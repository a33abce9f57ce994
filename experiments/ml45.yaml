name: MAML-PPO on Meta-World ML45
families: [ml45]
methods: [maml-ppo]
analyses:
  - adaptation: {metaworld_protocol: true}
  # A quarter of the protocol's goals, since there are nine times as many classes.
  - adaptation: {metaworld_protocol: true, split: train, goals_per_class: 10}
figures:
  all: {labels: {"maml-ppo, multi-task start": MAML-PPO}}
