# For a Gymnasium id or your own environment, whatever its units.
inputs: standardized
map_actions: true
search_inner_lr: true
bound_unadapted: true
# Once every task is solved the gradient is noise, and this pulls the first policy back to exploring.
unadapted_entropy: 0.03
