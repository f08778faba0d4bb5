"""A forked child raises an error where JAX would hang, and does everything else."""

import multiprocessing
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from support.saved_models import COUNTS, FITS, LABELS

import jaxcount as jc

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="This system does not fork."),
    pytest.mark.filterwarnings("ignore:.*fork", "ignore::jaxcount.ConvergenceWarning"),
]

MATRIX = np.array([[3, 0, 1], [0, 2, 1], [1, 0, 0], [2, 2, 0]])


def in_a_child(calls):
    """The result or the error of each call, in a forked process that is given up if it hangs."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        for call in calls:
            try:
                sender.send(call())
            except RuntimeError as error:
                sender.send(str(error))

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        answers = []
        while len(answers) < len(calls) and receiver.poll(120):
            answers.append(receiver.recv())
        return answers
    finally:
        child.kill()
        child.join()


def are_refused(calls):
    return ["spawn" in str(answer) for answer in in_a_child(calls)] == [True] * len(calls)


def test_whatever_needs_a_new_program_is_refused():
    key = jax.random.key(0)
    partition = jc.ChineseRestaurantProcess(1.0, size=7)
    assert are_refused(
        [
            lambda: jc.GNBP(4.0, 1.0, logits=np.zeros(4)).log_prob(MATRIX),
            lambda: jc.NBP(4.0, 1.0, num_rows=3).sample(key),
            lambda: jc.distributions.Logarithmic(0.5).log_prob(np.ones(10**6)),
            lambda: partition.sample(key),
            lambda: jc.theory.num_clusters_pmf(partition),
            lambda: jc.feature_effects(np.tile(MATRIX, (4, 2)) + 1, [0, 1] * 8, num_shuffles=0),
            lambda: jc.HiddenMarkovModel().fit([1, 2, 30, 31]),
            lambda: jc.NaiveBayes().fit(COUNTS, LABELS),
        ]
    )


def test_a_child_is_refused_even_the_programs_that_its_parent_has_run():
    calls = [
        lambda: jc.distributions.Logarithmic(0.5).log_prob(np.ones(10**6)),
        lambda: jc.feature_effects(np.tile(MATRIX, (4, 2)) + 1, [0, 1] * 8, num_shuffles=0),
    ]
    jax.block_until_ready([call() for call in calls])
    assert are_refused(calls)


def test_loops_and_the_programs_of_a_user_still_run():
    own = jax.jit(lambda x: x + 1)
    models = {name: FITS[name]() for name in ("classifier", "topics", "clusters")}
    series = np.repeat([2, 30], 20)
    states = jc.HiddenMarkovModel(num_sweeps=10, random_state=0).fit(series)
    calls = [
        lambda: models["classifier"].predict(COUNTS).tolist(),
        lambda: models["topics"].transform(COUNTS).tolist(),
        lambda: models["clusters"].predict(COUNTS).tolist(),
        lambda: states.predict(series).tolist(),
        lambda: jc.discovery(np.triu(np.ones((4, 4), int)), random_state=0).forecast(3).to_dict(),
        lambda: float(own(1.0)),
    ]
    expected = [call() for call in calls]
    assert in_a_child(calls) == expected


FORK = """
import os, signal, sys
import jaxcount as jc
{before}
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(240)
try:
    print(round(float(jc.distributions.Logarithmic(0.5).log_prob(1)), 3))
except RuntimeError as error:
    print(error)
sys.stdout.flush()
os._exit(0)  # JAX would wait for its threads.
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "printed"),
    [
        ("from jaxcount import *", "-0.327"),
        ("import jax; jax.numpy.ones(2).block_until_ready()", "spawn"),
    ],
    ids=["only imported", "started by the user"],
)
def test_the_refusal_depends_on_whether_jax_started_before_the_fork(before, printed):
    command = [sys.executable, "-c", FORK.format(before=before)]
    assert printed in subprocess.run(command, capture_output=True, text=True, check=True).stdout
