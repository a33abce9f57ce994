name: Every remedy on four Meta-World classes, by PPO
families: [ml10]  # It gives the network its inputs. The sequence brings its own classes.
methods: [untrained]
seeds: 3
analyses:
  continual:
    sequence: short
    transfer: true
    sweep: {remedy: [none, rehearsal, packnet, l2, ewc, mas, shrink-perturb, redo]}
figures:
  all: {labels: {untrained: PPO}}
  continual_curve: {methods: [untrained, untrained rehearsal, untrained packnet]}
