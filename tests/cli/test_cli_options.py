"""The commands' options agree with the library, and each command has only those that it can use."""

from inspect import signature

import pytest

import jaxcount as jc
from jaxcount.cli.catalogue import COMMANDS

MODELS = {
    "classify": jc.NaiveBayes,
    "cluster": jc.Clustering,
    "compare": jc.feature_effects,
    "diversity": jc.diversity,
    "fit": jc.fit,
    "power": jc.power,
    "regimes": jc.HiddenMarkovModel,
    "topics": jc.TopicModel,
}
# A command always has a seed, `regimes` chooses its emission by --characters, and `compare` checks
# itself by shuffling. An option that may repeat is left out of the call unless it is given.
DIFFERENT_ON_PURPOSE = {
    "random_state",
    "emission",
    "num_shuffles",
    "num_rows",
    "log2_fold_change",
    "orders",
}


def test_every_command_with_settings_is_here():
    fields = {name: signature(command.options).parameters for name, command in COMMANDS.items()}
    assert {name for name in fields if "settings" in fields[name]} == set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_a_commands_defaults_are_those_of_its_model(name):
    settings = signature(COMMANDS[name].options).parameters["settings"].annotation
    keywords = settings().keywords()
    arguments = signature(MODELS[name]).parameters
    assert keywords.keys() <= arguments.keys()
    for keyword in keywords.keys() - DIFFERENT_ON_PURPOSE:
        assert keywords[keyword] == arguments[keyword].default, keyword


@pytest.mark.parametrize(
    "command",
    [
        "discover a.csv --stop-words english",
        "predict m a.csv --metadata b",
        "predict m a --taxonomy b",
    ],
)
def test_an_option_that_a_command_cannot_honour_is_not_offered(run, command):
    result = run(command)
    assert result.exit_code == 2
    assert "No such option" in result.stderr


def test_a_message_names_options_as_flags_and_leaves_a_users_text_alone(run, tmp_path):
    (tmp_path / "a.csv").write_text("id,x: header,y\na,,2\nb,1,3\n")
    message = run("inspect a.csv").stderr
    assert "--blanks-as-zero" in message
    assert "x: header" in message
    with pytest.raises(ValueError, match="blanks_as_zero"):
        jc.read_counts("a.csv")
