"""The download cache that all workspaces share, and conda environments installed in it."""

import os
import re
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from graphrec.errors import GraphRecError
from graphrec.progress import track_progress

CONDA_MIRROR_VARIABLE = "GRAPHREC_CONDA_MIRROR"


def get_cache_directory() -> Path:
    """Return `GRAPHREC_CACHE`, or else the user's cache directory."""
    return Path(os.environ.get("GRAPHREC_CACHE") or user_cache_path("graphrec", appauthor=False)).resolve()


def download_once(
    directory: Path, description: str, download: Callable[[Path], None], mirror_variable: str
) -> Path:
    """Call `download(directory)` under a file lock, unless an earlier call completed. Return `directory`."""
    completion_marker = directory / "complete"
    if not completion_marker.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not completion_marker.exists():
                try:
                    download(directory)
                except Exception as error:
                    # Not chained, because a mirror's URL can contain a password.
                    reason = re.sub(r"://[^/\s]*@", "://", " ".join((str(error) or repr(error)).split()))
                    raise GraphRecError(
                        f"Could not fetch {description} ({reason}).",
                        code="download_failed",
                        hint="Check the network and that the system trusts the server's certificate, "
                        f"or set {mirror_variable} to a mirror.",
                    ) from None
                completion_marker.touch()
    return directory


def install_conda_environment(name: str, specs: list[str], description: str) -> Path:
    """Return the prefix of the environment `name`, installing `specs` from conda-forge on first use."""

    def install(prefix: Path) -> None:
        with track_progress(f"Fetching {description} (once)"):
            _install_packages(specs, prefix)

    return download_once(get_cache_directory() / name, description, install, CONDA_MIRROR_VARIABLE)


def _install_packages(specs: list[str], prefix: Path) -> None:
    """rattler uses the system's trust store, and verifies each package against the channel's SHA-256."""
    import asyncio

    import rattler

    async def install() -> None:
        records = await rattler.solve(
            [os.environ.get(CONDA_MIRROR_VARIABLE) or "conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=package_cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=package_cache, show_progress=False)

    # rattler does not verify its cache, so the files of an interrupted installation are deleted.
    package_cache = prefix.with_name(f"{prefix.name}.packages")
    for directory in (prefix, package_cache):
        shutil.rmtree(directory, ignore_errors=True)
    # A separate thread, because a notebook already runs an event loop on this one.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, install()).result()
    shutil.rmtree(package_cache, ignore_errors=True)
