num_iterations: 40
gae_lambda: 0.8
fisher_fraction: 0.1  # It learned as well as the exact Fisher matrix, over four seeds.
when:
  inner-ppo:
    # Clipping bounds how far one step can move the actions, in standard deviations.
    ppo_clip_ratio: 0.5
    ppo_epochs: 2
    inner_lr: {auto: 0.05}
    init_std: 0.5
  outer-vpg: {outer_lr: 0.007}
  outer-ppo: {outer_lr: 0.003}
  maml-vpg: {inner_lr: {auto: 0.2}}
  anil-vpg: {inner_lr: {auto: 1.0}, outer_lr: 0.01}
  anil-ppo: {inner_lr: {auto: 0.2}, num_iterations: 60}
  cavia: {inner_lr: {auto: 1.0}}
  # Noise in the subsampled Fisher matrix can throw a seed off course for good, even where the
  # unadapted policy is bounded, so these are damped. At higher inner rates a second step overshoots.
  maml-trpo:
    {num_iterations: 100, inner_lr: {auto: 0.02}, curvature: true, max_kl: 0.03,
     bound_unadapted: true, cg_damping: 0.01}
  anil-trpo:
    {num_iterations: 100, inner_lr: {auto: 0.05}, curvature: true, max_kl: 0.03,
     bound_unadapted: true, cg_damping: 0.01}
  boil: {cg_damping: 0.01}
  metasgd: {cg_damping: 0.01}
