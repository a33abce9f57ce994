"""The half-cheetah and ant families of Finn et al. 2017, on Gymnasium's MuJoCo models."""
