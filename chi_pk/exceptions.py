"""The package's own exceptions and warnings."""


class SimulationError(RuntimeError):
    """A model could not be solved. The message names the subject, the time and the cause."""


class ConvergenceWarning(UserWarning):
    """A result may not be trusted. The message names the parameters."""
