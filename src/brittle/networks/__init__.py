"""Networks as graphs of typed operations. Every file format is read into one, and every learner trains one."""

from brittle.networks.graph import MASK, MEMORY, Network, Node
from brittle.networks.initialisation import NATURE_CNN, Architecture, default_architecture, new_network
from brittle.networks.inputs import Inputs, make_inputs, standardising
from brittle.networks.operations import ACTIVATIONS, Activation, Affine, Convolution, Dense, Operation

__all__ = [
    "ACTIVATIONS",
    "MASK",
    "MEMORY",
    "NATURE_CNN",
    "Activation",
    "Affine",
    "Architecture",
    "Convolution",
    "Dense",
    "Inputs",
    "Network",
    "Node",
    "Operation",
    "default_architecture",
    "make_inputs",
    "new_network",
    "standardising",
]
