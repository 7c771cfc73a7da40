"""Advice on training that stays finite and still goes wrong."""

from __future__ import annotations

from nbtfdbg.advice.dialects import Wording

WORDINGS: dict[str, Wording] = {}
