# For a Gymnasium id or your own environment with continuous actions, whatever its units.
inputs: standardized
map_actions: true
search_inner_lr: true
bound_unadapted: true
