num_iterations: 100
save_every: 25
meta_batch_size: 10
adapt_batch_size: 10
# At full torque the ant jumps out of its height range before it can learn to walk.
action_scale: 0.2
activation: tanh
inner_lr: {auto: 0.2}
gae_lambda: 0.9
curvature: true
max_kl: 0.03
fisher_fraction: 0.3
