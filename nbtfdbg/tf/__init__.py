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
    contrib,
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
from nbtfdbg.tf._api.arrays.arrays import *
from nbtfdbg.tf._api.arrays.blocks import *
from nbtfdbg.tf._api.arrays.creation import *
from nbtfdbg.tf._api.arrays.indexing import *
from nbtfdbg.tf._api.arrays.searching import *
from nbtfdbg.tf._api.arrays.sparse import *
from nbtfdbg.tf._api.control.assertions import *
from nbtfdbg.tf._api.control.control_flow import *
from nbtfdbg.tf._api.control.diagnostics import *
from nbtfdbg.tf._api.control.gradients import *
from nbtfdbg.tf._api.control.row_loops import *
from nbtfdbg.tf._api.control.tensor_array import *
from nbtfdbg.tf._api.data.parsing import *
from nbtfdbg.tf._api.data.strings import *
from nbtfdbg.tf._api.framework import *
from nbtfdbg.tf._api.math.clipping import *
from nbtfdbg.tf._api.math.complex_numbers import *
from nbtfdbg.tf._api.math.diagonals import *
from nbtfdbg.tf._api.math.elementwise import *
from nbtfdbg.tf._api.math.matrices import *
from nbtfdbg.tf._api.math.products import *
from nbtfdbg.tf._api.math.random_ops import *
from nbtfdbg.tf._api.math.reductions import *
from nbtfdbg.tf._api.math.segments import *
from nbtfdbg.tf._api.namespaces import namespace as _namespace
from nbtfdbg.tf._api.saving.graph_defs import *
from nbtfdbg.tf._api.sessions import *
from nbtfdbg.tf._api.state.initializers import *
from nbtfdbg.tf._api.state.partitioners import *
from nbtfdbg.tf._api.state.tables import *
from nbtfdbg.tf._api.state.templates import *
from nbtfdbg.tf._api.state.variable_collections import *
from nbtfdbg.tf._api.state.variable_scopes import *
from nbtfdbg.tf._api.state.variables import *
from nbtfdbg.tf.logging import get_logger

VERSION = __version__ = version.VERSION
spectral = signal
half, double, newaxis = float16, float64, None
__getattr__, __dir__ = _namespace(__name__)
