# Does one setting lift MAML above the level at which the preset stops improving? Like the
# tuning runs, these are judged by their training metrics alone. The preset's own scores are
# iterations 46 to 60 of maml-trpo in results/ml10/tables/metrics.csv.
name: Changes to the Meta-World preset, at 6M steps on ML10's training classes
presets: 1
families: [ml10]
settings: {num_iterations: 60, save_every: 20}
methods:
  - {algo: maml-trpo, label: damping-0.1, cg_damping: 0.1}
  - {algo: maml-trpo, label: width-256, hidden_sizes: [256, 256]}
  - {algo: maml-trpo, label: kl-0.01, max_kl: 0.01}
  - {algo: maml-trpo, label: tasks-20, meta_batch_size: 20, num_iterations: 30, seeds: 3}
analyses: []
