# For a Gymnasium id or your own environment with continuous actions, whatever its units.
inputs: {auto: standardized}
map_actions: {auto: true}
search_inner_lr: true
bound_unadapted: true
