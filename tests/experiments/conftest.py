import pytest
from support.experiments import BAD_X, X, log_steps

import nbtfdbg
from nbtfdbg import tf


@pytest.fixture(params=["embedded", "references", "tensorflow", "reopened", "dump"])
def failing(request, tmp_path):
    """The program of `log_steps`, in each kind of recording."""
    if request.param == "tensorflow":
        return log_steps(request.getfixturevalue("real_tf"))
    if request.param == "dump":
        from support.dumps import log_model

        model = log_model(use_resource=False)
        model.w.load([[1.0], [2.0]], model.session)
        session = nbtfdbg.DumpingDebugWrapperSession(model.session, str(tmp_path / "dump"))
        session.run(model.loss, {model.x: X})
        session.run([model.loss, model.train], {model.x: BAD_X})
        return nbtfdbg.open(tmp_path / "dump")
    recording = log_steps(tf, use_resource=request.param != "references")
    if request.param == "reopened":
        recording.save(tmp_path / "saved")
        return nbtfdbg.open(tmp_path / "saved")
    return recording
