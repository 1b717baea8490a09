"""The errors that a program may want to tell apart."""


class NotTrainedError(ValueError, AttributeError):
    """A callback was asked about its run before it had seen one."""
