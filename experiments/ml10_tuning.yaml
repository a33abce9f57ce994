# Short runs that each change one setting. They are judged by their training metrics alone, so the
# test classes are never seen. Multi-task runs, at half the cost, stand in for the outer step.
name: Tuning the Meta-World preset on ML10's training classes
presets: 1
families: [ml10]
settings:
  num_iterations: 30
  save_every: 30
  meta_batch_size: 10
  adapt_batch_size: 5
  max_path_length: 200
  hidden_sizes: [100, 100]
  init_std: 1
  inner_lr: 0.1
  gae_lambda: 0.7
  curvature: false
  max_kl: 0.03
methods:
  - {algo: multitask-trpo, label: multitask}
  - {algo: multitask-trpo, label: multitask-lambda-0.3, gae_lambda: 0.3}
  - {algo: multitask-trpo, label: multitask-lambda-1, gae_lambda: 1}
  - {algo: multitask-trpo, label: multitask-kl-0.1, max_kl: 0.1}
  - {algo: multitask-trpo, label: multitask-std-0.5, init_std: 0.5}
  - {algo: multitask-trpo, label: multitask-width-256, hidden_sizes: [256, 256]}
  - {algo: multitask-trpo, label: multitask-raw-advantages, standardize_advantages: false}
  - {algo: multitask-trpo, label: multitask-raw-inputs, input_offset: [], input_scale: []}
  - {algo: maml-trpo, label: maml}
  - {algo: maml-trpo, label: maml-rate-0.3, inner_lr: 0.3}
  - {algo: maml-trpo, label: maml-curvature, curvature: true}
  # The preset's batch at the default rate, to set beside maml-trpo in ml10.yaml.
  - {algo: maml-trpo, label: maml-long, num_iterations: 25, save_every: 20, adapt_batch_size: 10,
     max_path_length: 500, max_kl: 0.05}
analyses: []
