"""The base class of everything that compiled code takes as an argument."""

import equinox as eqx


class Module(eqx.Module):
    # Equinox would wrap each method in a module of its own at every call, which takes longer than a step of CartPole.
    __getattribute__ = object.__getattribute__
