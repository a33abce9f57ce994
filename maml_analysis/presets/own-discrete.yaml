# For a Gymnasium id or your own environment with discrete actions.
inputs: {auto: standardized}
search_inner_lr: true
bound_unadapted: true
# Once every task is solved the gradient is noise, and this pulls the first policy back to exploring.
# A Gaussian's entropy says nothing of where it goes, and there this bonus only kept the noise high.
unadapted_entropy: 0.03
# A policy that is sure of itself has almost no Fisher matrix, so the KL bound lets the weights leap.
cg_damping: 0.1
