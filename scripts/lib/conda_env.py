"""Creates a conda-forge environment without conda: conda_env.py PREFIX SPEC..."""

import asyncio
import sys

import rattler  # type: ignore[import-not-found]


async def create(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
