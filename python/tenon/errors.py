"""What Tenon raises. A file that cannot be read is an OSError."""


class Error(Exception):
    """Any of Tenon's errors."""


class InvalidModel(Error):
    """A model, pipeline or rule file is invalid or unsupported, or its target cannot be used."""


class InvalidArgument(Error, ValueError):
    """An option, an input or the name of an output is wrong."""


class RunFailed(Error, RuntimeError):
    """A run failed, as for an index that is out of range."""


class OutOfMemory(RunFailed, MemoryError):
    """There was not enough memory to load or run a model. A session still works afterwards."""
