num_iterations: 40
gae_lambda: 0.9
