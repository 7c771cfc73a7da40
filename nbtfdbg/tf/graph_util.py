"""`tf.graph_util`."""

from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.saving.graph_defs import import_graph_def
from nbtfdbg.tf._api.saving.graph_util import convert_variables_to_constants, extract_sub_graph

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def"]
__getattr__, __dir__ = namespace(__name__)
