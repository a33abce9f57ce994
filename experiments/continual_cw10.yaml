name: Continual World's ten tasks, by PPO
families: [ml10]  # It gives the network its inputs. The sequence brings its own classes.
methods: [untrained]
seeds: 3
analyses:
  continual:
    sequence: cw10
    # The learner that results/ was made with.
    ppo_settings: {noise_correlation: 0, critic_first: false, patience: 0}
    sweep: {remedy: [none, ewc, packnet, rehearsal]}
figures:
  all: {labels: {untrained: PPO}}
