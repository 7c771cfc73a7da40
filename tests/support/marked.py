"""Programs in which `«old→new»` marks all that an edit is to change."""

import re

_MARK = re.compile("«(.*?)→(.*?)»", re.DOTALL)


def both(marked):
    return _MARK.sub(r"\1", marked), _MARK.sub(r"\2", marked)
