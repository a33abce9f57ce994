name: MAML against ANIL on the cheetah and the ant
presets: 1
methods: [maml-trpo, anil-trpo]
families: [{env: cheetah-dir, seeds: 3}, cheetah-vel, ant-dir]
analyses:
  adaptation: {n_tasks: 40}
  rep_change: {adapt_steps: 1}
  attribution: {}
