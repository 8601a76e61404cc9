"""What a Hugging Face Trainer's output folder holds of its latest training."""

from pathlib import Path

from probekit.steps import names_by_step

FILE = "trainer_state.json"


def latest_state(folder: Path) -> Path | None:
    """Each checkpoint's state has the whole history so far, so the last one is enough."""
    saved = names_by_step((path.parent.name for path in folder.glob(f"checkpoint-*/{FILE}")), None)
    paths = [folder / name / FILE for name in saved.values()][-1:]
    paths += [path for path in [folder / FILE] if path.is_file()]
    # The folder's own state is from the end of a run, which may since have been continued.
    return max(paths, key=lambda path: path.stat().st_size, default=None)
