name: MAML against ANIL on the cheetah and the ant
methods: [maml-trpo, anil-trpo]
families: [{env: cheetah-dir, seeds: 5}, cheetah-vel, ant-dir]
seeds: 3
analyses:
  adaptation: {n_tasks: 40}
  rep_change: {adapt_steps: 1, n_tasks: 10}
  attribution: {methods: [maml-trpo]}
