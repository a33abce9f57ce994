# It stops improving at about 5M steps, and barely adapts. Twice the tasks, a width of 256, a
# smaller max_kl and more damping were each tried, and none clearly lifted it.
num_iterations: 200
save_every: 20
meta_batch_size: 10
adapt_batch_size: 10
hidden_sizes: [100, 100]
activation: tanh
inner_lr: 0.02
gae_lambda: 0.7
max_kl: 0.05
fisher_fraction: 0.1
input_offset: [0, 0.65, 0.15, 0.6, 0, 0.7, 0.1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
               0, 0.65, 0.15, 0.6, 0, 0.7, 0.1]
input_scale: [10, 10, 10, 3, 10, 10, 10, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
              10, 10, 10, 3, 10, 10, 10]
when:
  anil: {inner_lr: 0.1}
  oracle:  # It also sees the goal, in the last three numbers.
    input_offset: [0, 0.65, 0.15, 0.6, 0, 0.7, 0.1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                   0, 0.65, 0.15, 0.6, 0, 0.7, 0.1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.7, 0.1]
    input_scale: [10, 10, 10, 3, 10, 10, 10, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
                  10, 10, 10, 3, 10, 10, 10, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 10, 10, 10]
