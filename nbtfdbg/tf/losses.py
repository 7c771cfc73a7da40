"""`tf.losses`."""

from nbtfdbg.tf._api.missing import missing_name_handler

__all__: list[str] = []
__getattr__ = missing_name_handler(__name__)
