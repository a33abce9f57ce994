# To set beside maml-trpo in navigation.yaml, which has the same seeds and a tenth of the samples.
name: MAML-TRPO on 2-D navigation with the exact Fisher matrix
presets: 1
methods: [{algo: maml-trpo, label: exact-fisher, fisher_fraction: 1, cg_damping: 1e-5}]
seeds: 4
settings: {save_every: 100}
analyses: []
