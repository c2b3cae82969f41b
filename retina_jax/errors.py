"""Errors whose message is meant for the user. The command prints them without a traceback."""


class RetinaJaxError(Exception):
    """Base of every error that retina_jax raises on purpose."""


class InputError(RetinaJaxError, ValueError):
    """A scan, manifest, config or workdir cannot be used as given."""


class UnsuitableScan(InputError):
    """A sound file holds a kind of scan that cannot be measured, such as a circle scan."""


class TrainingError(RetinaJaxError, RuntimeError):
    """Training cannot go on. Checkpoints already written are whole."""


class Stopped(RetinaJaxError):
    """A signal asked a run to stop, and it has saved its state."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
