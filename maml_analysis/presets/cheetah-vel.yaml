num_iterations: 250
save_every: 25
meta_batch_size: 16
adapt_batch_size: 10
# With ReLU, the large joint velocities saturate the first policy's actions.
activation: tanh
gae_lambda: 0.95
curvature: true
max_kl: 0.03
fisher_fraction: 0.15
when:
  anil: {inner_lr: {auto: 0.2}}
