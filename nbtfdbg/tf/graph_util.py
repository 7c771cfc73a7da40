"""`tf.graph_util`."""

from nbtfdbg.tf._api.graph_defs import import_graph_def
from nbtfdbg.tf._api.graph_util import convert_variables_to_constants, extract_sub_graph
from nbtfdbg.tf._api.missing import missing_name_handler

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def"]
__getattr__ = missing_name_handler(__name__)
