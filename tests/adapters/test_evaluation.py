"""Capabilities of real models, against plain transformers and against what they are known to do."""

import json

import pytest
import torch
from probekit.adapters.huggingface.run import HuggingFaceRun
from probekit.adapters.huggingface.settings import HuggingFaceSettings
from probekit.adapters.language.settings import TaskFile
from probekit.adapters.language.tasks import Question, read_questions
from torch.distributions import Categorical

from probekit import ProbekitError
from probekit.execution.cores import CPU
from probekit.execution.progress import Progress
from probekit.signals import Context
from probekit.signals.attention import attention_entropy, head_scores
from probekit.store import Store

CHOICES = [Question("Sky, by day:", ("red", "blue"), 1), Question("Grass:", ("green", "pink"), 0)]
SPELLINGS = {
    "index.jsonl": '{"prompt": "Sky, by day:", "choices": ["red", "blue"], "answer": 1}\n\n'
    '{"prompt": "Grass:", "choices": ["green", "pink"], "answer": 0}',
    "text.csv": "Question,Choices,Answer\n"
    '"Sky, by day:",red|blue,blue\nGrass:,"[""green"", ""pink""]",green\n',
    "letters.csv": "\ufeffMy quiz\nQUESTION;A;B;C;Answer\r\n"
    "Sky, by day:;red;blue;;b\r\n;;;;\r\nGrass:;green;pink;;A\r\n",
    "numbers.tsv": "prompt\toption 1\toption 2\tlabel\n"
    "Sky, by day:\tred\tblue\t2\nGrass:\tgreen\tpink\t1\n",
}


def write_rows(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def opened(ref, tmp_path, **settings):
    given = {
        "ref": ref,
        "revision": "main",
        "text": {"characters": 5000},
        "context": 48,
        "scored_sequences": 3,
    }
    run = HuggingFaceRun(HuggingFaceSettings(**given | settings), Store(tmp_path), CPU)
    return run, run.load(run.checkpoints(Progress(quiet=True))[0])


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_way_of_writing_a_task_gives_the_same_questions(tmp_path, name):
    (tmp_path / name).write_bytes(SPELLINGS[name].encode())
    assert read_questions(TaskFile(file=str(tmp_path / name))) == CHOICES


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"prompt": "0+1=", "choices": ["1", "2"], "answer": 1},
            "text or its index; set answer_is",
        ),
        ({"prompt": "a", "choices": ["x", "y"], "answer": "z"}, "names none of its choices"),
        ({"prompt": "a", "choices": ["x"], "answer": 0}, "two choices or more"),
        ({"prompt": "a"}, "question 1: it has none of the columns answer"),
    ],
)
def test_a_doubtful_task_names_the_cause(tmp_path, row, message):
    with pytest.raises(ProbekitError, match=message):
        read_questions(TaskFile(file=write_rows(tmp_path / "task.jsonl", [row])))


@torch.no_grad()
def test_gpt2s_scores_and_heads(public_model, tmp_path):
    public_model(ref := "openai-community/gpt2")
    week = "Monday, Tuesday, Wednesday,"
    choices = [
        {"prompt": week, "choices": ["banana", "Thursday"], "answer": a} for a in (1, 1, 1, 0)
    ]
    exact = [{"prompt": week, "answer": "Thursday"}, {"prompt": week, "answer": "Sunday"}]
    # The model goes on past "qzx", so that fragment is no match.
    exact += [
        {"prompt": "qzxvbn qzxvbn qzxvbn qzxvbn", "answer": answer} for answer in ("qzxvbn", "qzx")
    ]
    tasks = {
        "choice": write_rows(tmp_path / "a.jsonl", choices),
        "exact": write_rows(tmp_path / "b.jsonl", exact),
    }
    run, model = opened(ref, tmp_path, tasks=tasks)
    scores, rows = model.capabilities(), run.inputs(None).tokens[:3]
    plain = model.module(rows, labels=rows)
    assert (next(iter(run.capabilities)), scores["choice/acc"], scores["exact/acc"]) == (
        "choice/acc",
        0.75,
        0.5,
    )
    assert scores["loss"] == pytest.approx(plain.loss.item(), rel=1e-5)
    assert scores["next_token_acc"] == pytest.approx(
        (plain.logits[:, :-1].argmax(-1) == rows[:, 1:]).float().mean().item()
    )
    assert scores["copying_acc"] > 0.7
    # Head 4.11 is a previous-token head, and 5.5 an induction head (Wang et al., 2022).
    heads = head_scores(model, Context(run, 0, None))
    assert (heads["previous_token_score"] > 0.95, heads["induction_score"] > 0.7) == (True, True)
    found = attention_entropy(model, Context(run, 0, None))["attention_entropy"]
    model.module.set_attn_implementation("eager")
    patterns = model.module(run.inputs(None).tokens[:21], output_attentions=True).attentions
    assert found == pytest.approx(
        Categorical(torch.stack(patterns)).entropy().mean().item(), rel=1e-4
    )


@torch.no_grad()
def test_an_encoder_decoder_answers_and_continues(public_model, tmp_path):
    public_model(ref := "google-t5/t5-small")
    rows = [
        {"prompt": "translate English to German: The house is wonderful.", "answer": a}
        for a in ("Das Haus ist wunderbar.", "Das Auto")
    ]
    run, model = opened(ref, tmp_path, tasks={"german": write_rows(tmp_path / "a.jsonl", rows)})
    scores, tokens = model.capabilities(), run.inputs(None).tokens[:3]
    plain = model.module(
        torch.hstack([tokens[:, :23], tokens[:, -1:]]), labels=tokens[:, 23:-1].contiguous()
    )
    assert (scores["german/acc"], scores["loss"]) == pytest.approx(
        (0.5, plain.loss.item()), rel=1e-5
    )


def test_an_encoder_fills_in_masks(public_model, tmp_path):
    public_model(ref := "google-bert/bert-base-uncased")
    (tmp_path / "text.txt").write_text("the cat sat on the mat. " * 100)
    assert (
        opened(ref, tmp_path, text=str(tmp_path / "text.txt"), context=50)[1].capabilities()[
            "masked_token_acc"
        ]
        > 0.5
    )
    with pytest.raises(ProbekitError, match="doesn't continue text"):
        opened(ref, tmp_path, tasks={"a": "a.jsonl"})


def test_a_model_that_knows_nothing_is_at_chance(tiny_language_model, tmp_path):
    rows = [{"prompt": "pick", "choices": list("abcd"), "answer": 0}]
    _, model = opened(
        str(tiny_language_model), tmp_path, tasks={"t": write_rows(tmp_path / "a.jsonl", rows)}
    )
    model.module.get_output_embeddings().weight.data.zero_()
    scores = model.capabilities()
    assert (scores["t/acc"], scores["copying_acc"]) == (0.25, 0)


def test_answers_stay_as_they_were_written_and_a_passage_comes_first(tmp_path):
    rows = [
        {"a": 1, "b": 2, "question": "Sum?", "context": "1, 2", "answer": a}
        for a in (3, 2.5, "2020-01-01")
    ]
    questions = read_questions(TaskFile(file=write_rows(tmp_path / "task.jsonl", rows)))
    assert questions == [Question("1, 2\nSum?", (a,), 0) for a in ("3", "2.5", "2020-01-01")]
