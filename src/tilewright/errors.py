"""Every error that a user can cause. Anything else that escapes is a bug in Tilewright."""


class Error(RuntimeError):
    """The base of all errors that a user can cause."""


class DefinitionError(Error):
    """A computation is ill-formed."""


class ScheduleError(Error):
    """A schedule step is illegal, or the steps do not fit together."""


class ModelImportError(Error):
    """A model file cannot be read, or uses something unsupported."""


class CallError(Error):
    """A function or a kernel was given the wrong arguments."""


class TargetError(Error):
    """A target is unknown, or this machine cannot run it."""


class StorageError(Error):
    """A database, log or saved kernel cannot be read or written."""


class TuningError(Error):
    """A tuning run cannot go on."""
