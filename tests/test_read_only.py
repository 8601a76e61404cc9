"""An install that can't be written to, run by a user with no home."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import probekit

SCRIPT = """
import networkx, probekit
assert probekit.__file__.startswith({site!r})
print(probekit.graph_metrics(networkx.complete_graph(4))["edges"])
from probekit.adapters.language.settings import Text
from probekit.adapters.language.text import read_text
print(read_text(Text(source={text!r})))
import huggingface_hub, os
os.makedirs(huggingface_hub.constants.HF_HUB_CACHE)
"""
# Root ignores permissions. This user may still read Python, wherever root installed it.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's permissions")
def test_kernels_compile_and_text_is_read_with_nowhere_to_cache(tmp_path):
    site, home, scratch = (tmp_path / name for name in ("site", "home", "scratch"))
    prefix = AS_NOBODY if os.getuid() == 0 else []
    if prefix and subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("root can't become another user here")
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(probekit.__file__).parent, site / "probekit", ignore=ignore)
    adapters = Path(__file__).parents[1] / "adapters"
    shutil.copytree(adapters, site / "probekit/adapters", ignore=ignore, dirs_exist_ok=True)
    (site / "text.txt").write_text("some words")
    home.mkdir()
    scratch.mkdir()
    scratch.chmod(0o777)
    folders = [home, *site.glob("**/")]
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "HF_", "NUMBA_"))}
    script = SCRIPT.format(site=str(site), text=str(site / "text.txt"))
    try:
        for folder in folders:
            folder.chmod(0o555)
        said = subprocess.check_output(
            [*prefix, sys.executable, "-c", script],
            cwd=site,
            env=kept | {"HOME": str(home), "TMPDIR": str(scratch)},
            text=True,
        )
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert said.splitlines() == ["6", "some words"]
