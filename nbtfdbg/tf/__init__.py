"""Graph building and `Session`, as in `tensorflow.compat.v1`, with no TensorFlow installed."""

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata

from nbtfdbg.graph.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from nbtfdbg.graph.errors import OpError
from nbtfdbg.tf import (
    app,
    bitwise,
    compat,
    debugging,
    distributions,
    dtypes,
    errors,
    flags,
    gfile,
    graph_util,
    image,
    initializers,
    io,
    layers,
    linalg,
    logging,
    lookup,
    losses,
    math,
    metrics,
    nest,
    nn,
    random,
    raw_ops,
    saved_model,
    signal,
    sparse,
    strings,
    summary,
    test,
    train,
    version,
)
from nbtfdbg.tf._api.arrays import *
from nbtfdbg.tf._api.assertions import *
from nbtfdbg.tf._api.blocks import *
from nbtfdbg.tf._api.clipping import *
from nbtfdbg.tf._api.complex_numbers import *
from nbtfdbg.tf._api.control_flow import *
from nbtfdbg.tf._api.creation import *
from nbtfdbg.tf._api.diagnostics import *
from nbtfdbg.tf._api.diagonals import *
from nbtfdbg.tf._api.elementwise import *
from nbtfdbg.tf._api.framework import *
from nbtfdbg.tf._api.gradients import *
from nbtfdbg.tf._api.graph_defs import *
from nbtfdbg.tf._api.indexing import *
from nbtfdbg.tf._api.initializers import *
from nbtfdbg.tf._api.matrices import *
from nbtfdbg.tf._api.namespaces import namespace as _namespace
from nbtfdbg.tf._api.parsing import *
from nbtfdbg.tf._api.partitioners import *
from nbtfdbg.tf._api.products import *
from nbtfdbg.tf._api.random_ops import *
from nbtfdbg.tf._api.reductions import *
from nbtfdbg.tf._api.row_loops import *
from nbtfdbg.tf._api.searching import *
from nbtfdbg.tf._api.segments import *
from nbtfdbg.tf._api.sessions import *
from nbtfdbg.tf._api.sparse import *
from nbtfdbg.tf._api.strings import *
from nbtfdbg.tf._api.tables import *
from nbtfdbg.tf._api.templates import *
from nbtfdbg.tf._api.tensor_array import *
from nbtfdbg.tf._api.variable_collections import *
from nbtfdbg.tf._api.variable_scopes import *
from nbtfdbg.tf._api.variables import *
from nbtfdbg.tf.logging import get_logger

VERSION = __version__ = version.VERSION
spectral = signal
half, double, newaxis = float16, float64, None
__getattr__, __dir__ = _namespace(__name__)
