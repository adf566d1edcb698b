"""The command line.

Each public module here has a typer `app` whose commands join `trimtab`, and each package is a group of
them. A command imports what it needs when it runs, so that `--help` stays quick.
"""

import importlib
import pkgutil
import sys
from types import ModuleType

import typer
import typer.core

from trimtab_models.errors import InputError


def _gather(package: ModuleType, summary: str | None) -> typer.Typer:
    group = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for found in pkgutil.iter_modules(package.__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        if found.ispkg:
            group.add_typer(_gather(module, module.__doc__), name=found.name)
        else:
            group.add_typer(module.app)
    return group


def main() -> None:
    # With rich installed, typer loads it for plain help too, and prints its escapes: "\[default: 0]".
    typer.core.HAS_RICH = False
    app = _gather(sys.modules[__name__], "Scale 5G user planes without cutting sessions.")
    try:
        app()
    except InputError as error:
        print(f"trimtab: {error}", file=sys.stderr)
        sys.exit(2)
