"""Meta-World (Yu et al. 2019): ML1, ML10 and ML45 on the `metaworld` package."""
