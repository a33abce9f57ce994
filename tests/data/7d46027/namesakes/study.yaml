# study/ is what commit 7d46027 wrote for this file, less its drawings.
methods: [maml-vpg]
families: [near.py:Target, far.py:Target]
settings: {num_iterations: 1, meta_batch_size: 2, adapt_batch_size: 2, max_path_length: 2, hidden_sizes: [2]}
analyses: []
