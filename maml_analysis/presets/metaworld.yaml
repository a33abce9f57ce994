# Not tuned: the batch of the Meta-World maintainers' MAML baseline, a smaller network, 20M steps.
num_iterations: 100
meta_batch_size: 20
adapt_batch_size: 10
hidden_sizes: [100, 100]
activation: tanh
fisher_fraction: 0.1
