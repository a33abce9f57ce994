num_iterations: 80
meta_batch_size: 150
hidden_sizes: [32, 32]
inner_lr: 0.5
curvature: true
cg_damping: 0.01
