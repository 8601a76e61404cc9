"""From what a probe says of its site to the model's own names."""

import re
from collections.abc import Collection, Iterable

from probekit.errors import ProbekitError, suggestion

BLOCK = re.compile(r"(\w*blocks)\.(\d+)\.")


def middle_site(named: Collection[str]) -> str:
    """The residual stream halfway through the first stack of blocks, or else the middle site."""
    residual = [name for name in named if name.endswith(".hook_resid_post")]
    stack = [name for name in residual if name.split(".")[0] == residual[0].split(".")[0]]
    if not (choices := stack or list(named)):
        raise ProbekitError("this model has no named site; give a module's path")
    return choices[len(choices) // 2]


def matching_sites(pattern: str, known: Iterable[str]) -> dict[str, str]:
    """The sites that match, by what stands for `*`, which is one part of a dotted name."""
    exact = re.compile(re.escape(pattern).replace(r"\*", r"([^.]+)"))
    found = {".".join(match.groups()): site for site in known if (match := exact.fullmatch(site))}
    if not found:
        raise ProbekitError(f'no site matches "{pattern}"; `probekit sites` lists them')
    return found


def check_site(site: str, named: Collection[str], module_paths: Iterable[str]) -> None:
    """Raises, with what the model does have, unless `site` is a name or a module path of it."""
    known = [*named, *module_paths]
    if site in known:
        return
    if asked := BLOCK.match(site):
        blocks = [int(m[2]) for name in named if (m := BLOCK.match(name)) and m[1] == asked[1]]
        if blocks and int(asked[2]) > max(blocks):
            raise ProbekitError(f'no "{site}"; this model has {asked[1]} 0 to {max(blocks)}')
    hint = suggestion(site, known, otherwise="`probekit sites` lists them")
    raise ProbekitError(f'no "{site}"; {hint} (a raw module path works too)')
