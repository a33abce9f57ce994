from .estimation import comparison as comparison
from .estimation import difference as difference
from .estimation import estimates as estimates
from .grouping import by as by
from .grouping import filled as filled
from .grouping import last_step as last_step
from .grouping import ranked as ranked
