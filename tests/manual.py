"""The examples in the README and the docs."""

import re
from textwrap import dedent

from tests.cluster.programs import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [README, *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(text, language):
    return [dedent(block) for block in re.findall(rf"```{language}\n(.*?) *```", text, re.DOTALL)]


def section(page, heading):
    return page.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
