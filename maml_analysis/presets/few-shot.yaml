# For classes of vectors.
inputs: {auto: standardized}
hidden_sizes: [64, 64]
layer_norm: true  # It keeps one inner rate right for any number and scale of features.
num_iterations: 2000
decay_iterations: 2000
save_every: 200
meta_batch_size: 16
inner_lr: {auto: 0.4}
outer_lr: 0.003
max_grad_norm: 10
