"""How a monitored session gets a session whose variables are ready."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.hooks.defaults import default_api
from nbtfdbg.runtime.observer import unwatched


class Scaffold:
    """The ops that prepare a model. `finalize` fills in those not given, and freezes the graph."""

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Callable[[Scaffold, Any], Any] | None = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Any = None,
        copy_from_scaffold: Scaffold | None = None,
        local_init_feed_dict: Any = None,
    ) -> None:
        self.init_op = init_op
        self.init_feed_dict = init_feed_dict
        self.ready_op = ready_op
        self.ready_for_local_init_op = ready_for_local_init_op
        self.local_init_op = local_init_op
        self.local_init_feed_dict = local_init_feed_dict
        self.summary_op = summary_op
        self.saver = saver
        self._init_fn = init_fn
        for name, value in vars(copy_from_scaffold).items() if copy_from_scaffold else ():
            if getattr(self, name, None) is None:
                setattr(self, name, value)

    @property
    def init_fn(self) -> Callable[[Any], Any] | None:
        """The function given, with this scaffold as its first argument."""
        function = self._init_fn
        return (lambda session: function(self, session)) if function else None

    def finalize(self) -> Scaffold:
        tf = default_api()
        defaults = {
            "init_op": (GraphKeys.INIT_OP, tf.global_variables_initializer),
            "ready_op": (GraphKeys.READY_OP, tf.report_uninitialized_variables),
            "local_init_op": (GraphKeys.LOCAL_INIT_OP, self.default_local_init_op),
            "summary_op": (GraphKeys.SUMMARY_OP, tf.summary.merge_all),
            "saver": (GraphKeys.SAVERS, _default_saver),
        }
        for name, (key, construct) in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, self.get_or_default(name, key, construct))
        tf.get_default_graph().finalize()
        return self

    @staticmethod
    def get_or_default(arg_name: str, collection_key: Any, default_constructor: Any) -> Any:
        """The one item of a collection. If there is none, it is made and kept there."""
        tf = default_api()
        found = tf.get_collection(collection_key)
        if len(found) > 1:
            raise RuntimeError(
                f"The collection {collection_key!r} holds {len(found)} items. "
                f"Give the one to use as Scaffold({arg_name}=...)."
            )
        if found:
            return found[0]
        if (made := default_constructor()) is not None:
            tf.add_to_collection(collection_key, made)
        return made

    @staticmethod
    def default_local_init_op() -> Any:
        tf = default_api()
        tables = tf.get_collection(GraphKeys.TABLE_INITIALIZERS)
        return tf.group(tf.local_variables_initializer(), *tables)


def _default_saver() -> Any:
    return default_api().train.Saver(allow_empty=True)


class SessionCreator:
    def create_session(self) -> Any:
        raise NotImplementedError


class ChiefSessionCreator(SessionCreator):
    """Restores the checkpoint given, or the folder's latest, or else runs the initializers."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_filename_with_path: str | os.PathLike[str] | None = None,
    ) -> None:
        if checkpoint_dir and checkpoint_filename_with_path:
            raise ValueError("Give checkpoint_dir or checkpoint_filename_with_path, not both.")
        self._scaffold = scaffold or Scaffold()
        self._master, self._config = master, config
        self._directory = os.path.expanduser(checkpoint_dir or "")
        self._checkpoint = checkpoint_filename_with_path
        self._graph: Any = None

    def create_session(self) -> Any:
        self._graph = self._graph or default_api().get_default_graph()
        with self._graph.as_default():  # a recovery may come anywhere
            return self._prepared_session(default_api(), self._scaffold.finalize())

    def _prepared_session(self, tf: Any, scaffold: Scaffold) -> Any:
        session = tf.Session(self._master, self._graph, self._config)
        latest = self._directory and tf.train.latest_checkpoint(self._directory)
        if checkpoint := self._checkpoint or latest:
            scaffold.saver.restore(session, os.fspath(checkpoint))
            if latest:  # so that the oldest are still deleted as new ones come
                state: Any = tf.train.get_checkpoint_state(self._directory)
                scaffold.saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
        else:
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if scaffold.init_fn:
                scaffold.init_fn(session)
        _require_ready(session, scaffold.ready_for_local_init_op)
        session.run(scaffold.local_init_op, scaffold.local_init_feed_dict)
        _require_ready(session, scaffold.ready_op)
        return session


def _require_ready(session: Any, report: Any) -> None:
    with unwatched():
        names = None if report is None else session.run(report)
    if names is not None and len(names):
        raise RuntimeError(
            f"These variables were left uninitialized: {b', '.join(names).decode()}. "
            "Add their initializers to the scaffold's init_op or local_init_op."
        )
