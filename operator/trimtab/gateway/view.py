"""What a gateway shows of its pool at /pool. The operator reads it."""

from typing import Literal

from trimtab.gateway.settings import Document


class PodView(Document):
    name: str
    accepting: bool
    associated: bool
    sessions: int | None
    """None until the count is restored."""
    attempts: int
    rejects: int
    n3: str | None
    trouble: str | None


class View(Document):
    format: Literal[1] = 1
    smf: str | None
    smf_heard: bool
    unreleased: int = 0
    """Sessions that the SMF keeps, though their pod is dead."""
    pods: dict[str, PodView]
    """By uid."""
