inputs: relative
hidden_sizes: [128, 128]
activation: tanh
init_std: 0.75
baseline: critic
gamma: 0.98
gae_lambda: 0.9
max_grad_norm: 1.0
entropy_bonus: 0.003
saturation_penalty: 0.1
inner_epochs: 1
inner_lr: 0.02
adapt_batch_size: 10
save_every: 25
when:
  baselines:
    num_iterations: 375
    meta_batch_size: 10
    outer_batch_size: 5
    adapt_path_length: 160
    outer_lr: 0.0005
    ppo_epochs: 6
    minibatches: 16
  meta-learners:
    pretrain_iterations: 250
    num_iterations: 350
    meta_batch_size: 10
    outer_batch_size: 6
    adapt_path_length: 150
    critic_epochs: 2
    learn_tensor_rates: true
    unadapted_weight: 0.5
    outer_lr: 0.0003
    ppo_epochs: 6
    minibatches: 2
    max_kl: 0.05
    bound_unadapted: true
    fisher_fraction: 0.2
  anil: {inner_lr: 0.05}
