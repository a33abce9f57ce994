"""The settings of the attribution analysis."""

from maml_analysis.config.analyses import OverTrainingSettings
from maml_analysis.config.base import Count


class AttributionSettings(OverTrainingSettings):
    """Which layers earn the gain of adapting, and which could earn it alone."""

    controls: bool = True
    """Also give the untrained network's shares. On by default."""
    sufficiency: bool = True
    """Also adapt each layer alone, by a step tuned on training tasks. On by default."""
    orders: Count | None = None
    """Sample Shapley values from this many orders of the layers; by default 64, beyond 8 layers."""
