"""Saved recordings: each is opened, shown, and replayed for its tensors."""

import contextlib
import io
import json
import zipfile

from fuzzing import mutations
from fuzzing.readers import examine
from fuzzing.target import Files
from support.dumps import BAD_X, X, log_model

import nbtfdbg
from nbtfdbg import tf

_FILE = "recording"


class Recordings(Files):
    def write_seeds(self, root):
        with nbtfdbg.record() as training:
            model = log_model()
            for x in (X, BAD_X):
                model.session.run([model.loss, model.train], {model.x: x})
        training.save(root / "training" / _FILE)
        _, loop = tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, tf.log(x)), [0, 0.5])
        called = tf.py_func(lambda x: x, [tf.random_normal([2], seed=1)], tf.float32)
        with nbtfdbg.record() as others, contextlib.suppress(tf.errors.InvalidArgumentError):
            model.session.run([loop, called, tf.constant(["text"])])
            model.session.run(tf.gather(model.x, 5), {model.x: X})
        others.save(root / "others" / _FILE)

    def mutated(self, rng, path):
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        (name,) = rng.choices(list(members), [len(data) ** 0.5 for data in members.values()])
        if name.endswith(".json") and rng.random() < 0.95:
            document = json.loads(members[name])
            mutations.of_json(rng, document)
            members[name] = json.dumps(document)
        else:
            members[name] = mutations.of_bytes(rng, members[name])
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data)
        return file.getvalue()

    def read(self, folder, rng):
        examine(nbtfdbg.open(folder / _FILE), rng)
