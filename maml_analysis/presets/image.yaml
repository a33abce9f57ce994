# For a user's environment whose observations are pictures. The batch is small, to save memory.
network: conv
num_iterations: 40
meta_batch_size: 10
adapt_batch_size: 10
# The baseline cannot read a picture, so advantages lean on the next few rewards.
gae_lambda: 0.5
max_kl: 0.04
cg_damping: 0.01
map_actions: {auto: true}
