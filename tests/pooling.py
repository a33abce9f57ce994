"""Each `pool` by hand, from every sample's real rows [position, unit]."""

import torch

POOLED = {
    "mean": lambda rows: torch.stack([x.mean(0) for x in rows]),
    "max": lambda rows: torch.stack([x.amax(0) for x in rows]),
    "first": lambda rows: torch.stack([x[0] for x in rows]),
    "last": lambda rows: torch.stack([x[-1] for x in rows]),
    "samples": torch.cat,
}
