from .model import Classifier

__all__ = ["Classifier"]
