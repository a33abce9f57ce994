name: The oracle on Meta-World ML10
families: [ml10]
methods: [oracle-ppo]
# It is told each training class and goal, so it has nothing to adapt to, and no input for a test class.
analyses:
  adaptation: {metaworld_protocol: true, split: train, adapt_steps: 0}
