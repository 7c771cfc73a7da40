"""`tf.make_template`: functions that share their variables between calls."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.tf._api.state.variable_scopes import VariableScope, variable_scope
from nbtfdbg.tf._api.state.variables import Variable

__all__ = ["make_template"]


class Template:
    """A function whose first call makes its variables, and whose later calls share them."""

    def __init__(self, name: str, func: Callable[..., Any], **scope_options: Any) -> None:
        self.name = name
        self.func = func
        self.variable_scope: VariableScope | None = None
        self._scope_options = scope_options
        self._was_called = False

    def _open(self) -> contextlib.AbstractContextManager[VariableScope]:
        if self.variable_scope is None:
            return variable_scope(default_name=self.name, **self._scope_options)
        return variable_scope(self.variable_scope, reuse=self._was_called)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trainable = get_default_graph().get_collection_ref(GraphKeys.TRAINABLE_VARIABLES)
        count = len(trainable)
        with self._open() as scope:
            self.variable_scope = self.variable_scope or scope
            result = self.func(*args, **kwargs)
        if self._was_called and len(trainable) > count:
            raise ValueError(
                f"Template {self.name} made {trainable[count].name} on a later call, so its calls "
                "do not share it. Use tf.get_variable instead of tf.Variable."
            )
        self._was_called = True
        return result

    def _collection(self, key: str) -> list[Variable]:
        return self.variable_scope.get_collection(key) if self.variable_scope else []

    @property
    def trainable_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.TRAINABLE_VARIABLES)

    @property
    def global_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.GLOBAL_VARIABLES)

    @property
    def local_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.LOCAL_VARIABLES)

    @property
    def variables(self) -> list[Variable]:
        return self.global_variables + self.local_variables


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:
    function = functools.partial(func_, **kwargs) if kwargs else func_
    template = Template(name_, function, name_or_scope=unique_name_, custom_getter=custom_getter_)
    if create_scope_now_:
        with variable_scope(
            unique_name_, name_, custom_getter=custom_getter_, auxiliary_name_scope=False
        ) as scope:
            template.variable_scope = scope
    return template
