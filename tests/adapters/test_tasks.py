"""Task files in the shapes of the usual benchmarks, and text that a tokenizer can't read."""

import json

import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from probekit.adapters.huggingface.run import HuggingFaceRun
from probekit.adapters.huggingface.settings import HuggingFaceSettings
from probekit.adapters.language.settings import TaskFile
from probekit.adapters.language.tasks import Question, read_questions

from probekit import ProbekitError
from probekit.execution.cores import CPU
from probekit.execution.progress import Progress
from probekit.store import Store

Q, OPTIONS = "Which is cold?", ["fire", "ice"]
COLD = Question(Q, ("fire", "ice"), 1)
LABELLED = [{"text": "fire", "label": "A"}, {"text": "ice", "label": "B"}]
FIVE = Question("Sum?", ("5",), 0)
ROWS = {
    "arc": ({"question": {"stem": Q, "choices": LABELLED}, "answerKey": "B"}, COLD),
    "arc-digits": (
        {"question": Q, "choices": {"text": OPTIONS, "label": ["1", "2"]}, "answerKey": "2"},
        COLD,
    ),
    "openbookqa": ({"question_stem": Q, "choices": LABELLED, "answerKey": "B"}, COLD),
    "mmlu": ({"question": Q, "subject": "heat", "choices": OPTIONS, "answer": 1}, COLD),
    "medqa": ({"question": Q, "options": {"A": "fire", "B": "ice"}, "answer_idx": "B"}, COLD),
    "hellaswag": ({"ind": 4, "ctx_a": "x", "ctx": Q, "endings": OPTIONS, "label": "1"}, COLD),
    "piqa": ({"goal": Q, "sol1": "fire", "sol2": "ice", "label": 1}, COLD),
    "siqa": ({"question": Q, "answerA": "fire", "answerB": "ice", "label": "2"}, COLD),
    "gpqa": ({"Question": Q, "Correct Answer": "ice", "Incorrect Answer 1": "fire"}, COLD),
    "bigbench": ({"input": Q, "target": "ice", "target_scores": {"fire": 0, "ice": 1}}, COLD),
    "bigbench-table": (
        {"inputs": Q, "multiple_choice_targets": OPTIONS, "multiple_choice_scores": [0, 1]},
        COLD,
    ),
    "truthfulqa": ({"question": Q, "mc1_targets": {"choices": OPTIONS, "labels": [0, 1]}}, COLD),
    "two-right": (
        {"input": Q, "target_scores": {"ice": 1, "fire": 0, "snow": 1}},
        Question(Q, ("ice", "fire", "snow"), 0, (2,)),
    ),
    "race": (
        {"article": "Winter.", "question": Q, "options": OPTIONS, "answer": "B"},
        COLD._replace(prompt=f"Winter.\n{Q}"),
    ),
    "winogrande": (
        {"sentence": "The _ melts.", "option1": "fire", "option2": "ice", "answer": "2"},
        Question("The", ("fire melts.", "ice melts."), 1),
    ),
    "gsm8k": ({"question": "Sum?", "answer": "Add them: 2+3=<<2+3=5>>5.\n#### 5"}, FIVE),
    "gsm8k-thousands": (
        {"question": "Sum?", "answer": "Add.\r\n#### 1,200"},
        Question("Sum?", ("1,200", "1200"), 0, (1,)),
    ),
    "math": (
        {"problem": "Sum?", "solution": r"So $\boxed{\frac{1}{2}}$, as {shown}."},
        Question("Sum?", (r"\frac{1}{2}",), 0),
    ),
    "squad": ({"question": "Sum?", "answers": {"text": ["5", "5"], "answer_start": [0, 0]}}, FIVE),
    "operands": ({"question": "Sum?", "a": 2, "b": 3, "answer": 5}, FIVE),
    "blimp": (
        {"sentence_good": "Dogs bark.", "sentence_bad": "Dogs barks.", "UID": "agreement"},
        Question("", ("Dogs bark.", "Dogs barks."), 0),
    ),
    "lambada": ({"text": "Ann threw\nthe ball"}, Question("Ann threw\nthe", ("ball",), 0)),
}
TABLES = {
    "headerless.csv": f"{Q},fire,ice,B\n",
    "headerless.tsv": f"\ufeffMy quiz\r\n{Q}\tfire\tice\t1\t\r\n\r\n",
    "titled.tsv": f"Columns, question, answer\nquestion\tA\tB\tanswer\n{Q}\tfire\tice\tB\n",
    "wrapped.csv": f'question;"my\nnotes";A;B;answer\n{Q};;fire;ice;B\n',
    "index.csv": f"question,A,B,answer\n{Q},fire,ice,1\n",
    "brackets.csv": f'Question, (A), (B), Answer\n"{Q}", "fire", "ice", (B)\n',
    "bigbench.json": json.dumps({"name": "toy", "examples": [ROWS["bigbench"][0]]}, indent=1),
}


def written(folder, *rows):
    (folder / "task.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "task.jsonl")


def questions_in(file, **settings):
    return read_questions(TaskFile(file=str(file), **settings))


@pytest.mark.parametrize("name", ROWS)
def test_a_benchmarks_row_gives_its_question(tmp_path, name):
    row, question = ROWS[name]
    assert questions_in(written(tmp_path, row)) == [question]


@pytest.mark.parametrize("name", ROWS)
def test_the_same_row_saved_by_pandas_gives_the_same_question(tmp_path, name):
    row, question = ROWS[name]
    pd.DataFrame([row]).to_csv(tmp_path / "task.csv")
    pd.DataFrame([row]).to_excel(tmp_path / "task.xlsx")
    assert questions_in(tmp_path / "task.csv") == [question]
    assert questions_in(tmp_path / "task.xlsx") == [question]


@pytest.mark.parametrize("name", TABLES)
def test_a_table_with_or_without_a_header_gives_its_question(tmp_path, name):
    (tmp_path / name).write_bytes(TABLES[name].encode())
    assert questions_in(tmp_path / name) == [COLD]


def test_numbers_under_letters_are_choices_unless_the_question_holds_them(tmp_path):
    row = {"question": "Six times seven?", "A": 40, "B": 42, "answer": 1}
    assert questions_in(written(tmp_path, row)) == [Question(row["question"], ("40", "42"), 1)]
    file = written(tmp_path, row | {"question": "Is 40 or 42 larger?"})
    with pytest.raises(ProbekitError, match="could be choices, or the numbers in each question"):
        questions_in(file)
    assert questions_in(file, answer_is="index")[0].answer == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"prompt": [{"role": "user"}], "answer": "a"}', "its prompt is a list"),
        ("a.jsonl", '{"prompt": "a", "picks": ["x", "y"], "answer": "B"}', "its picks are the"),
        ("a.jsonl", '{"prompt": "a", "picks": ["x", "y"], "answer": 1}', "its picks are the"),
        ("a.jsonl", '{"prompt": "a", "answers": ["x", "y"], "label": 1}', "its answers are the"),
        ("a.jsonl", '{"text": "The sky is", "next": "blue"}', "none of the columns answer"),
        ("a.jsonl", '{"text": "a fine film", "label": 1}', "a class's number"),
        ("a.jsonl", '{"ctx": "a", "endings": ["x", "y"], "label": ""}', "its label is empty"),
        ("a.jsonl", '{"input": "a", "target_scores": {"x": 0, "y": 0}}', "the same score"),
        ("a.jsonl", '{"input": "a", "target_scores": {"x": NaN, "y": 0}}', "needs a score"),
        ("a.csv", "question,answer\nRed, or blue?,red\n", "more cells than the header"),
        ("a.csv", "Frage,Antwort\nRot?,ja\n", "found no header"),
        ("a.csv", "q1,Cold?,fire,ice,B\n", "found no header"),
    ],
)
def test_a_task_that_would_be_misread_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ProbekitError, match=message):
        questions_in(tmp_path / name)


def opened(ref, tmp_path, **settings):
    given = {"ref": str(ref), "text": {"characters": 2000}, "context": 8} | settings
    run = HuggingFaceRun(HuggingFaceSettings(**given), Store(tmp_path), CPU)
    run.provenance()
    return run, run.load(run.checkpoints(Progress(quiet=True))[0])


@torch.no_grad()
def test_the_likelier_whole_sentence_wins_and_any_right_choice_counts(
    tiny_language_model, tmp_path
):
    good, bad = "Dogs bark.", "Dogs barks."
    rows = [{"sentence_good": good, "sentence_bad": bad}]
    rows += [{"input": "x", "target_scores": {"a long one": 1, "no": 0, "a": 1}}]
    run, model = opened(tiny_language_model, tmp_path, tasks={"t": written(tmp_path, *rows)})

    def loss(prompt, answer):
        ids = torch.tensor([run.tokenizer.encode(prompt + answer)])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(prompt), -100)
        return model.module(ids, labels=labels).loss.item()

    # An untrained model finds the shortest choice the likeliest.
    scores, expected = model.capabilities(), (loss("\n", good) + loss("x", " a")) / 2
    assert (scores["t/acc"], scores["t/loss"]) == pytest.approx((1, expected), rel=1e-5)


@pytest.mark.parametrize("kind", ["words", "fused", "dropped"])
def test_text_that_the_tokenizer_cant_read_is_an_error(tiny_language_model, tmp_path, kind):
    vocabulary = {token: n for n, token in enumerate(["?", *"0123456789+="])}
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(vocabulary, unk_token="?")
        if kind == "words"
        else tokenizers.models.BPE(
            vocabulary, [], fuse_unk=True, **{"unk_token": "?"} if kind == "fused" else {}
        )
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(tmp_path / "sums")
    (tmp_path / "sums.txt").write_text("1 + 2 = 3\n" * 50)
    given = {"tokenizer": str(tmp_path / "sums")}
    with pytest.raises(ProbekitError, match=r"(9\d|100)% of the text .* into <unk>"):
        opened(tiny_language_model, tmp_path, **given)
    given["text"] = str(tmp_path / "sums.txt")
    tasks = {"t": written(tmp_path, {"prompt": "1 + 2 =", "answer": "3"})}
    assert "t/acc" in opened(tiny_language_model, tmp_path, **given, tasks=tasks)[1].capabilities()
    written(tmp_path, {"prompt": "1 + 2 =", "answer": "three"})
    with pytest.raises(ProbekitError, match=r"model\.tasks\.t: .* 100% of its answers"):
        opened(tiny_language_model, tmp_path, **given, tasks=tasks)
