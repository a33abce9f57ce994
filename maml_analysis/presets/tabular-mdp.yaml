num_iterations: 60
meta_batch_size: 50
hidden_sizes: [32, 32]
inner_lr: {auto: 0.5}
gae_lambda: 0.5
curvature: true
