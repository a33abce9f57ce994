num_iterations: 50
save_every: 25
meta_batch_size: 8
adapt_batch_size: 16
# With more torque the ant falls now and then, and that drowns the signal of the target speed.
action_scale: 0.1
# With the usual 0.05, falling at once pays better than missing a high target speed.
alive_bonus: 1.0
activation: tanh
inner_lr: {auto: 0.2}
gae_lambda: 0.9
curvature: true
max_kl: 0.03
fisher_fraction: 0.25
