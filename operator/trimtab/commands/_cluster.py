"""For commands that talk to a cluster."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from trimtab_models.errors import InputError

if TYPE_CHECKING:
    from trimtab.kube.api import Api

RETRIES = 5

T = TypeVar("T")
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the kubeconfig's.")]


def ask(question: Callable[["Api"], Awaitable[T]]) -> T:
    import asyncio
    from http import HTTPStatus

    from trimtab.kube.api import ApiError, connect

    async def connected() -> T:
        async with connect() as api:
            for _ in range(RETRIES):
                try:
                    return await question(api)
                except ApiError as error:
                    # The first list of a kind is refused while the API server fills its cache.
                    if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                        raise
                    await asyncio.sleep(1)
            return await question(api)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise InputError(str(error)) from None
