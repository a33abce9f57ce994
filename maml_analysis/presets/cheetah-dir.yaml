num_iterations: 100
save_every: 25
meta_batch_size: 10
# Unscaled, the large joint velocities saturate the first layer, and some seeds start very late.
inputs: {auto: standardized}
activation: tanh
gae_lambda: 0.95
curvature: true
max_kl: 0.04
bound_unadapted: true
fisher_fraction: 0.15
when:
  anil: {inner_lr: {auto: 0.2}}
