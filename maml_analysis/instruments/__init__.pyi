from .analysed_run import task_rows as task_rows
from .analysed_search import searching as searching
from .controls import unrelated_network as unrelated_network
from .layers import ProbeStates as ProbeStates
from .layers import chosen_layers as chosen_layers
from .layers import measured as measured
from .layers import probe_states as probe_states
