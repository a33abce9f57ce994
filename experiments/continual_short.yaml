name: Every remedy on four Meta-World classes, by PPO
families: [ml10]  # It gives the network its inputs. The sequence brings its own classes.
methods: [untrained]
seeds: 3
analyses:
  continual:
    sequence: short
    transfer: true
    # The learner that results/ was made with.
    ppo_settings: {noise_correlation: 0, critic_first: false, patience: 0, reset_moments: false}
    sweep: {remedy: [none, rehearsal, packnet, l2, ewc, mas, shrink-perturb, redo]}
figures:
  all: {labels: {untrained: PPO}}
  continual_curve: {methods: [untrained, untrained rehearsal, untrained packnet]}
