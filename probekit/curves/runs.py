"""Which parts of a log belong to one run, however it is split over files, folders, columns or jobs.

Parts are joined in rounds: those with one name; the splits of a run, such as `train.csv` and
`val.csv`; jobs that resume each other; and files that hold different curves. Parts that disagree
at some step are different runs.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from probekit.errors import ProbekitError
from probekit.stats.kinds import SPLIT_WORDS
from probekit.stats.schema import words_of
from probekit.steps import series_of, step_in

from .columns import SPLIT
from .log import Part, ReadNotes, splits_told_apart
from .parts import (
    by_metric,
    clash,
    disagree,
    merged,
    note_joined,
    numbered_tokens,
    shared_curves,
    tokens_of,
)
from .resumed import with_jobs_joined

RANK = re.compile(r"(?<![a-z])rank[-_= ]?(\d+)", re.IGNORECASE)
FINAL_WORDS = {"best", "final", "test", "eval"}


def _in_common(names: list[str]) -> str:
    """The words of the first that all have: `seed0`, for `loss/seed0` and `acc/seed0`."""
    shared = set.intersection(*({*re.findall(r"[^\W_]+", name)} for name in names or [""]))
    kept = re.sub(
        r"([^\W_]+)[\W_]*", lambda word: word[0] * (word[1] in shared), "".join(names[:1])
    )
    return kept.rstrip("/_-. ")


def _named_for(run: Part, parts: list[Part]) -> Part:
    if len(parts) == 1:
        return run
    labels = [part.label for part in parts if part.label]
    return replace(run, place=_in_common([p.place for p in parts]), label=_in_common(labels))


def _share_steps(first: Part, second: Part) -> bool:
    return any(np.isin(b.steps, a.steps).any() for a, b in shared_curves(first, second))


def _place_without_step(part: Part) -> str:
    """A file for each checkpoint has the step in its path."""
    steps = {step for curve in part.curves for step in curve.steps[:2]}
    if len(steps) > 1:
        return part.place
    names = (series_of(name) if step_in(name) in steps else name for name in part.place.split("/"))
    return "/".join(filter(None, names))


def _with_names_joined(parts: list[Part]) -> list[Part]:
    """A label such as "0" may stand in two files for different runs, unless their values agree."""
    named: dict[tuple[str, str], list[Part]] = defaultdict(list)
    for part in parts:
        part = replace(part, place=_place_without_step(part))
        runs = named["" if part.label else part.place, part.label]
        for index, run in enumerate(runs):
            if (run.place == part.place or _share_steps(run, part)) and not disagree(run, part):
                runs[index] = merged(run, part)
                break
        else:
            runs.append(part)
    return [run for runs in named.values() for run in runs]


def _first_ranks(parts: list[Part], notes: ReadNotes) -> list[Part]:
    """The processes of one distributed job may each write a log."""
    groups = defaultdict(list)
    for index, part in enumerate(parts):
        groups[RANK.sub("", part.name) if RANK.search(part.name) else index].append(part)
    kept = []
    for first, *others in groups.values():
        # A study of a LoRA's rank has no rank 0.
        is_one_job = any(int(n) == 0 for part in (first, *others) for n in RANK.findall(part.name))
        kept += [first] if is_one_job else [first, *others]
        notes.unread |= {
            part.name: "it is another rank of one job" for part in others if is_one_job
        }
    return kept


def _with_splits_joined(parts: list[Part], notes: ReadNotes) -> list[Part]:
    """Their names differ only by a split, which goes before the metrics that they share."""
    groups: dict[object, dict[str, Part]] = {}
    for index, part in enumerate(parts):
        split = "/".join(SPLIT.findall(part.name)).lower()
        bare = SPLIT.sub("", part.name), part.config
        key = bare if split and split not in groups.get(bare, ()) else index
        groups.setdefault(key, {})[split] = part
    runs = []
    for group in groups.values():
        curves = splits_told_apart(
            [(split, c) for split, part in group.items() for c in part.curves]
        )
        members = list(group.values())
        runs.append(_named_for(replace(members[0], curves=curves), members))
    note_joined(notes, "they are its splits", (list(group.values()) for group in groups.values()))
    return runs


def _respelt(part: Part, run: Part) -> Part:
    """Each logger spells a metric in its own way, as in `eval_acc` and `eval/acc`."""
    spellings = {tuple(words_of(curve.metric)): curve.metric for curve in run.curves}
    own = {curve.metric for curve in part.curves}
    names = {m: name for m in own if (name := spellings.get(tuple(words_of(m)), m)) not in own}
    curves = [curve._replace(metric=names.get(curve.metric, curve.metric)) for curve in part.curves]
    return replace(part, curves=curves)


def _are_two_runs(run: Part, part: Part) -> bool:
    if (run.label and part.label and run.label != part.label) or disagree(run, part):
        return True
    if clash(numbered_tokens(run), numbered_tokens(part)):
        return True
    if shared_curves(run, part):
        return not _share_steps(run, part)
    # One may call `val/accuracy` what the other calls `acc`, unless it is named as a split.
    bare = [
        {frozenset(words_of(c.metric.replace("uracy", ""))) - SPLIT_WORDS for c in p.curves}
        for p in (run, part)
    ]
    is_split = any(word.rstrip("s") in SPLIT_WORDS for word in tokens_of(run) ^ tokens_of(part))
    return (bare[0] <= bare[1] or bare[1] <= bare[0]) and not is_split


def _with_curves_joined(parts: list[Part], notes: ReadNotes) -> list[Part]:
    """Joins parts that hold different curves.

    Among parts with the same curves, the words that all their names share say what they hold, and
    the others say which run. A part with other curves is of that run if it has those words too.
    """
    kinds: dict[frozenset[object], list[int]] = defaultdict(list)
    for place, part in enumerate(parts):
        kinds[frozenset(by_metric(part))].append(place)
    tokens = [tokens_of(part) for part in parts]
    runs: dict[int, Part] = {}
    members: dict[int, list[Part]] = {}
    # Each run so far with its telling words, under one of them.
    by_word: dict[str, list[tuple[int, frozenset[str]]]] = defaultdict(list)
    for places in sorted(kinds.values(), key=len, reverse=True):
        shared = frozenset.intersection(*(tokens[place] for place in places))
        for place in places:
            fitting = [
                other
                for word in ("", *tokens[place])
                for other, telling in by_word[word]
                if telling <= tokens[place] and tokens[place] - shared <= tokens[other]
                if not _are_two_runs(runs[other], _respelt(parts[place], runs[other]))
            ]
            if len(fitting) == 1:
                (other,) = fitting
                runs[other] = merged(runs[other], _respelt(parts[place], runs[other]))
                members[other].append(parts[place])
            else:
                runs[place], members[place] = parts[place], [parts[place]]
        for place in (place for place in places if place in runs):
            by_word[max(tokens[place] - shared, default="")].append((place, tokens[place] - shared))
    note_joined(notes, "they hold different curves", members.values())
    return [_named_for(runs[place], members[place]) for place in sorted(runs)]


def _without_final_evaluations(parts: list[Part], notes: ReadNotes) -> list[Part]:
    """One may have a file or a folder of its own, and is no run."""
    ends = {c.steps[-1] for part in parts for c in part.curves if len(c.steps) > 1}
    kept = []
    for part in parts:
        steps = {step for curve in part.curves for step in curve.steps[:2]}
        is_final = steps <= {0, *ends} or not FINAL_WORDS.isdisjoint(tokens_of(part))
        if ends and len(steps) == 1 and is_final and not part.label:
            notes.unread[part.name] = "it has only a final evaluation"
        else:
            kept.append(part)
    return kept


def runs_in(parts: list[Part], default: str, notes: ReadNotes) -> dict[str, Part]:
    """By name. Each part's curves are in order. `default` names a run that nothing else does."""
    if len(parts) > 1:
        parts = _with_splits_joined(_with_names_joined(_first_ranks(parts, notes)), notes)
        parts = _with_curves_joined(with_jobs_joined(parts, notes), notes)
        parts = _without_final_evaluations(parts, notes)
    sharing = Counter(part.label for part in parts)
    runs: dict[str, Part] = {}
    for part in parts:
        name = part.label if part.label and sharing[part.label] == 1 else part.name or default
        if runs.setdefault(name, part) is not part:
            raise ProbekitError(
                f'two logs of "{name}" have different values at the same steps; remove one, or '
                "give them different names if they are two runs"
            )
    return runs
