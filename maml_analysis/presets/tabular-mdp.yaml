num_iterations: 40
