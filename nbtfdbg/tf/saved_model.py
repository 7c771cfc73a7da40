"""`tf.saved_model`. TensorFlow 1 spreads the same few names over several submodules."""

import sys

from nbtfdbg.formats.meta_graphs import SERVING
from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.saving.saved_models import (
    DEFAULT_SERVING_SIGNATURE_DEF_KEY,
    PREDICT_METHOD_NAME,
    SavedModelBuilder,
    build_signature_def,
    build_tensor_info,
    contains_saved_model,
    get_tensor_from_tensor_info,
    load,
    predict_signature_def,
    simple_save,
)

__all__ = [
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY",
    "PREDICT_INPUTS",
    "PREDICT_METHOD_NAME",
    "PREDICT_OUTPUTS",
    "SERVING",
    "TRAINING",
    "Builder",
    "SavedModelBuilder",
    "build_signature_def",
    "build_tensor_info",
    "builder",
    "contains_saved_model",
    "get_tensor_from_tensor_info",
    "load",
    "loader",
    "predict_signature_def",
    "signature_constants",
    "signature_def_utils",
    "simple_save",
    "tag_constants",
    "utils",
]

Builder = SavedModelBuilder
TRAINING, PREDICT_INPUTS, PREDICT_OUTPUTS = "train", "inputs", "outputs"
builder = loader = utils = sys.modules[__name__]
signature_constants = signature_def_utils = tag_constants = sys.modules[__name__]
__getattr__, __dir__ = namespace(__name__)
