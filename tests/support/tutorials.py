"""Runs the tutorial scripts. As a program, this saves what they print on TensorFlow."""

import contextlib
import io
import sys
from pathlib import Path

SCRIPTS = {
    path.stem: path for path in sorted(Path(__file__).parents[1].glob("tutorials/scripts/*.py"))
}
THEIR_IMPORT, OUR_IMPORT = "import tensorflow.compat.v1 as tf", "from nbtfdbg import tf"


def output_of(name, tf, import_line):
    """What the script prints, when it starts as a new program would."""
    tf.reset_default_graph()
    tf.enable_resource_variables()
    tf.enable_v2_tensorshape()
    source = SCRIPTS[name].read_text()
    assert source.count(THEIR_IMPORT) == 1
    code = compile(source.replace(THEIR_IMPORT, import_line), SCRIPTS[name], "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {"__name__": "__main__"})
    return printed.getvalue()


if __name__ == "__main__":
    import tensorflow.compat.v1 as tf

    for name in SCRIPTS:
        tf.enable_control_flow_v2()
        Path(sys.argv[1], name).write_text(output_of(name, tf, THEIR_IMPORT))
