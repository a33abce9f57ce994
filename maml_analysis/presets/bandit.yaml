# adapt_batch_size is the n in the family's name.
num_iterations: 80
meta_batch_size: 150
hidden_sizes: [32, 32]
inner_lr: {auto: 0.5}
# The usual estimator gives no credit for exploring, and in time the policy settles on one arm.
curvature: true
cg_damping: 0.01
