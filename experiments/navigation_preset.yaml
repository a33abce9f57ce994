name: The navigation preset, by the MAML paper's protocol
methods:
  - maml-trpo
  - anil-trpo
  - {algo: maml-trpo, label: exact-fisher, fisher_fraction: 1}
seeds: 3
settings: {save_every: 100}
analyses:
  adaptation: {n_tasks: 200, adapt_batch_size: 40}
