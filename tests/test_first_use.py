import json

import click
import jsonschema
import pytest
from click.testing import CliRunner

import probekit
from probekit.cli import main
from probekit.config.recipe import load_recipe, parse_yaml, shipped_recipes


def said(*arguments):
    done = CliRunner().invoke(main, [str(each) for each in arguments])
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(json.loads(said("schema")))


@pytest.mark.parametrize("name", shipped_recipes())
def test_each_recipe_is_listed_and_fits_the_schema(name, schema):
    assert f"\n{name} " in "\n" + said("recipes")
    schema.validate(parse_yaml(said("recipes", name), name))
    schema.validate(load_recipe(name, "a/b" if name == "checkpoints" else None).resolved())


@pytest.mark.parametrize(
    "wrong",
    [
        {"model": {"adapter": "grokking", "txet": "a"}},
        {"model": {"adapter": "huggingface", "task": {}}},
        {"model": {}, "probes": {"a": {"sae": {"featurs": 1}}}},
        {"model": {"checkpoints": "some"}},
    ],
)
def test_the_schema_catches_a_wrong_key(schema, wrong):
    assert not schema.is_valid(wrong)


def test_every_commands_help_has_an_example():
    def commands(group, path=()):
        yield path
        for name, command in group.commands.items() if isinstance(group, click.Group) else ():
            yield from commands(command, (*path, name))

    for path in commands(main):
        assert f"Example: probekit {' '.join(path)}" in said(*path, "--help")


@pytest.mark.usefixtures("no_figures")
def test_init_writes_a_recipe_that_runs_and_overwrites_nothing(
    save_series, torch_series, schema, tmp_path
):
    folder = save_series(tmp_path / "my run: #1", [5, 10])[10]
    (folder / "trainer_state.json").write_text('{"log_history": [{"step": 5, "eval_f1": 0.5}]}')
    said("init", folder.parent, "--out", tmp_path / "a.yaml", "--set", "model.text.characters=3000")
    own = [
        part
        for key in ("factory", "data")
        for part in ("--set", f"model.{key}={torch_series[key]}")
    ]
    said("init", torch_series["ref"], "--out", tmp_path / "b.yaml", *own)
    for name, metric in ("a.yaml", "eval_f1"), ("b.yaml", "accuracy"):
        schema.validate(parse_yaml((tmp_path / name).read_text(), name))
        result = probekit.run(
            tmp_path / name,
            out=tmp_path / name[0],
            overrides={"probes.sparse.sae.steps": 2},
            progress=False,
        )
        assert {metric, "edges"} <= set(result.metrics["metric"])
    assert (tmp_path / "probekit.schema.json").exists()
    with pytest.raises(probekit.ProbekitError, match="exists"):
        probekit.init(folder.parent, tmp_path / "a.yaml")
