"""The table of all wordings, and how a `Fix` becomes text."""

from __future__ import annotations

from nbtfdbg.advice import data, domains, errors, masks, optimizers, overflow, training
from nbtfdbg.advice.dialects import Dialect, Wording, template_in
from nbtfdbg.graph.fixes import Fix

SUBJECTS = (data, domains, errors, masks, optimizers, overflow, training)
WORDINGS: dict[str, Wording] = {
    "both": "{first} {second}",
    **{code: wording for subject in SUBJECTS for code, wording in subject.WORDINGS.items()},
}


def worded(fix: Fix | str, dialect: Dialect) -> str:
    """Text, as from a user's rule or a dump, is left as it is."""
    if isinstance(fix, str):
        return fix
    fields = {
        name: worded(value, dialect) if isinstance(value, Fix) else value
        for name, value in fix.parameters.items()
    }
    return template_in(dialect, WORDINGS[fix.code]).format(**fields)
