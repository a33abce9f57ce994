"""Policies with memory: RL^2 (Duan et al. 2016; Wang et al. 2016)."""
