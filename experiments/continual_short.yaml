name: Every remedy on four Meta-World classes, by PPO
families: [ml10]  # It gives the network its inputs. The sequence brings its own classes.
methods: [untrained]
seeds: 3
analyses:
  - continual: {sequence: short, transfer: true, sweep: {remedy: [none, rehearsal, packnet]}}
  - continual:
      {sequence: short, transfer: true, seeds: [0], sweep: {remedy: [l2, ewc, mas, shrink-perturb, redo]}}
