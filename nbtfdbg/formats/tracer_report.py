"""Tensor Tracer's report message."""

from tensorboard.compat.proto import graph_pb2

from nbtfdbg.formats.messages import declare

*_, TensorTracerReport = declare(
    "tracer_report",
    {
        "TensorTracerConfig": {
            1: "string version",
            2: "string device",
            3: "string trace_mode",
            4: "int32 num_cores",
            5: "int32 num_hosts",
            6: "string submode",
            7: "int32 num_cores_per_host",
            8: "repeated int32 included_cores",
            9: "repeated string signatures",
        },
        "TracedTensorDef": {
            1: "string name",
            2: "int32 cache_index",
            3: "string trace_point_name",
            4: "bool is_traced",
            5: "string explanation",
        },
        "TensorTracerReport": {
            1: "TensorTracerConfig config",
            2: "tensorboard.GraphDef graphdef",
            3: "map TracedTensorDef tensordef",
            4: "string fingerprint",
        },
    },
    graph_pb2,
)
