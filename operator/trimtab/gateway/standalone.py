"""A gateway outside a cluster: it owns its address, and its pool is a file."""

import asyncio
import gc
import logging
from pathlib import Path

import yaml
from pydantic import Field, ValidationError

from trimtab.gateway.dispatch import Gateway
from trimtab.gateway.journal import Journal
from trimtab.gateway.pages import serve_pages
from trimtab.gateway.settings import IP, Member, Settings
from trimtab_models.errors import InputError

LARGEST_BYTES = 1 << 20
REREAD_S = 0.25

log = logging.getLogger(__name__)


class PoolFile(Settings):
    accepting: list[IP] = Field([], max_length=2000)
    draining: list[IP] = Field([], max_length=2000)
    amf_addresses: list[IP] = Field([], max_length=100)

    @property
    def members(self) -> list[Member]:
        ips = dict.fromkeys((*self.accepting, *self.draining))
        return [Member(uid=ip, name=ip, ip=ip, accepting=ip not in self.draining) for ip in ips]


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def parse_pool(contents: bytes, path: Path) -> PoolFile:
    if len(contents) > LARGEST_BYTES:
        raise InputError(f"{path} is over 1 MiB")
    try:
        pool = PoolFile.model_validate(yaml.safe_load(contents))
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not YAML") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{path}: {'.'.join(map(str, problem['loc'])) or 'the file'}: {problem['msg']}"
        ) from None
    if not pool.smf_addresses or not pool.members:
        raise InputError(f"{path} must list smfAddresses, and a UPF under accepting or draining")
    return pool


async def run_standalone(path: Path, folder: Path) -> None:
    contents = _contents(path)
    pool = parse_pool(contents, path)
    journal = Journal.read(folder / "journal") or Journal()

    async def find_amfs() -> list[str]:
        return pool.amf_addresses

    try:
        gateway = Gateway(pool, journal, find_amfs=find_amfs)
    except OSError as error:
        raise InputError(f"cannot listen on {pool.address}: {error.strerror}") from None
    journal.keep_in(folder / "journal")
    gateway.pool.update(pool.members)
    gc.freeze()
    try:
        async with serve_pages(pool.address, leading=lambda: gateway, ready=lambda: True):
            seen = contents
            while True:
                await asyncio.sleep(REREAD_S)
                try:
                    # A file that is still being written may lack a UPF, so it must be the same twice.
                    before, seen = seen, _contents(path)
                    if before == seen != contents:
                        contents = seen
                        pool = parse_pool(contents, path)
                        if not gateway.configure(pool):
                            raise InputError("the address changes only with a restart")
                        gateway.pool.update(pool.members)
                except InputError as error:
                    log.warning("the pool stays as it was: %s", error)
    finally:
        await gateway.finish()
        gateway.close()
