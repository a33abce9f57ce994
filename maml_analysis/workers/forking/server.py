"""What the process that forks the workers runs first."""

import os

from maml_analysis.workers.forking import PRELOAD, import_for_good

import_for_good(os.environ.get(PRELOAD, "").split())
