"""Every failure that a user can cause is one of these, with a message that stands on its own."""


class Error(Exception):
    """The base of all spncompile's errors."""


class CircuitError(Error, ValueError):
    """The circuit is not a valid probability model."""


class FormatError(Error, ValueError):
    """A file cannot be read as a model."""


class InputError(Error, ValueError):
    """Data or an option does not fit the model."""


class UnsupportedError(Error, ValueError):
    """A valid request that has no exact answer, or no implementation on the chosen target."""


class DataWarning(UserWarning):
    """Data was accepted, in a way that its owner should know of."""


class ToolchainError(Error, RuntimeError):
    """An external tool is missing or failed."""


class DeviceError(Error, RuntimeError):
    """A GPU or a board is missing, has too little memory, or failed."""


class DoesNotFitError(DeviceError):
    """A program or a design needs more than its board or FPGA has."""
