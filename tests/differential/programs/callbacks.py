"""A program for each callback that Keras exports. Each has something to do within three epochs."""

import functools

from differential.library import callbacks, keras, steps_per_execution
from differential.program import add, program
from differential.programs.common import batches, compiled, exports, fit, regression, train

# From the program's folder, the constructor's arguments.
CALLBACKS = {
    "BackupAndRestore": lambda folder: {"backup_dir": str(folder / "backup"), "save_freq": 4},
    "CSVLogger": lambda folder: {"filename": folder / "log.csv", "append": True},
    "EarlyStopping": lambda _: {"min_delta": 100, "patience": 1, "restore_best_weights": True},
    "History": lambda _: {},
    "LambdaCallback": lambda _: {"on_epoch_end": lambda epoch, logs: print(epoch, *logs)},
    "LearningRateScheduler": lambda _: {"schedule": lambda epoch, rate: rate / 2},
    "ModelCheckpoint": lambda folder: {"filepath": str(folder / "{epoch}.keras")},
    "ProgbarLogger": lambda _: {},
    "ReduceLROnPlateau": lambda _: {"min_delta": 100, "patience": 1},
    "SwapEMAWeights": lambda _: {"swap_on_epoch": True},
    "TensorBoard": lambda folder: {"log_dir": folder / "logs", "histogram_freq": 1},
    "TerminateOnNaN": lambda _: {},
}


def train_with_callback(name, trial):
    optimizer = keras.optimizers.SGD(use_ema=name == "SwapEMAWeights")
    model, data = trial.keep(compiled(optimizer=optimizer)), batches(*regression())
    options = {"validation_data": data, "verbose": 2 if name == "ProgbarLogger" else 0}
    with trial.record():
        callback = getattr(callbacks, name)(**CALLBACKS[name](trial.folder))
        fit(trial, model, data, epochs=3, callbacks=[callback], **options)
    fit(trial, model, data, callbacks=[callback], **options)
    trial.keep(sorted(path.name for path in trial.folder.iterdir()))
    trial.keep([path.read_text() for path in trial.folder.glob("*.csv")])
    trial.keep([keras.models.load_model(path) for path in sorted(trial.folder.glob("*.keras"))])


for name in exports(callbacks):
    if name in CALLBACKS:
        function = functools.partial(train_with_callback, name)
        add(f"callbacks/{name}", function, covers=(f"callbacks.{name}",))


def diary(trial):
    """A callback that keeps every call that it gets, with its arguments."""
    entries = trial.keep([])

    def hook(name):
        def note(self, *arguments, **keywords):
            copies = [dict(each) if isinstance(each, dict) else each for each in arguments]
            entries.append([name, copies, keywords, steps_per_execution(self.model)])

        return note

    hooks = {name: hook(name) for name in dir(callbacks.Callback) if name.startswith("on_")}
    return type("Diary", (callbacks.Callback,), hooks)()


def hear_every_hook(trial, **options):
    model, data = trial.keep(compiled(**options)), batches(*regression())
    with trial.record():
        fit(trial, model, data, epochs=2, validation_data=data, callbacks=[diary(trial)])
        model.predict(data, verbose=0, callbacks=[diary(trial)])


@program(covers=("callbacks.Callback",))
def every_hook(trial):
    hear_every_hook(trial)


@program
def every_hook_with_steps_per_execution(trial):
    hear_every_hook(trial, steps_per_execution=2)


@program(covers=("callbacks.CallbackList",))
def list_in_an_own_loop(trial):
    model = trial.keep(compiled())
    with trial.record():
        hooks = callbacks.CallbackList([diary(trial)], add_history=True, model=model)
        hooks.on_train_begin()
        hooks.on_epoch_begin(epoch=0)
        for number, (x, y) in enumerate(batches(*regression())):
            hooks.on_train_batch_begin(batch=number)
            logs = model.train_on_batch(x, y, return_dict=True)
            hooks.on_train_batch_end(batch=number, logs=logs)
        hooks.on_epoch_end(0, logs)
        hooks.on_train_end()


@program
def best_weights_checkpoint(trial):
    model, data, path = compiled(), batches(*regression()), trial.folder / "best.weights.h5"
    checkpoint = callbacks.ModelCheckpoint(path, "loss", 0, True, True, save_freq=2)
    train(trial, model, data, epochs=2, callbacks=[checkpoint])
    model.load_weights(path)


@program
def summaries_on_every_batch(trial):
    board = callbacks.TensorBoard(trial.folder, update_freq=1, write_steps_per_second=True)
    train(trial, compiled(), batches(*regression()), callbacks=[board])


@program
def weights_changed_between_batches(trial):
    def shrink(batch, logs):
        model.set_weights([weight * 0.9 for weight in model.get_weights()])

    model = compiled()
    callback = callbacks.LambdaCallback(on_train_batch_begin=shrink)
    train(trial, model, batches(*regression()), callbacks=[callback])


@program
def prediction_within_fit(trial):
    def predict(batch, logs):
        trial.keep(model.predict_on_batch(x))

    model, (x, y) = compiled(), regression()
    callback = callbacks.LambdaCallback(on_train_batch_begin=predict)
    train(trial, model, batches(x, y), callbacks=[callback])


@program
def verdict_read_while_training(trial):
    callback = callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: trial.peek())
    train(trial, compiled(optimizer="adam"), batches(*regression()), callbacks=[callback])


@program
def resuming_from_a_backup(trial):
    def fail(epoch, logs):
        if epoch == 1:
            raise RuntimeError("The machine is taken away.")

    model, data = trial.keep(compiled()), batches(*regression())
    backup = callbacks.BackupAndRestore(str(trial.folder))
    failing = callbacks.LambdaCallback(on_epoch_begin=fail)
    with trial.record():
        with trial.catching(RuntimeError):
            fit(trial, model, data, epochs=2, callbacks=[backup, failing])
        fit(trial, model, data, epochs=2, callbacks=[backup])


@program(raises="KeyboardInterrupt")
def interrupt(trial):
    def press_ctrl_c(batch, logs):
        if batch == 2:
            raise KeyboardInterrupt

    callback = callbacks.LambdaCallback(on_train_batch_begin=press_ctrl_c)
    train(trial, compiled(), batches(*regression()), callbacks=[callback])
