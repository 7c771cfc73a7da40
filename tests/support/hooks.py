"""Hooks that tell what was done to them."""

from nbtfdbg import Hook


class Noting(Hook):
    """Appends `name.callback` to `log`, and first does what `actions` gives for that callback."""

    def __init__(self, name, log, args=None, priority=0, **actions):
        self.name, self.log, self.args, self.priority = name, log, args, priority
        self.actions, self.contexts, self.values = actions, [], []

    def note(self, callback, *given):
        self.log.append(f"{self.name}.{callback}")
        if callback in self.actions:
            self.actions[callback](*given)

    def begin(self):
        self.note("begin")

    def after_create_session(self, session, coord):
        self.note("created", session, coord)

    def before_run(self, run_context):
        self.contexts.append(run_context)
        self.note("before", run_context)
        return self.args

    def after_run(self, run_context, run_values):
        self.values.append(run_values)
        self.note("after", run_context)

    def end(self, session):
        self.note("end", session)


def stop(run_context):
    run_context.request_stop()


def raising(*errors):
    """An action that raises each of `errors` in turn, and after that nothing."""
    pending = list(errors)

    def action(*_):
        if pending:
            raise pending.pop(0)

    return action
