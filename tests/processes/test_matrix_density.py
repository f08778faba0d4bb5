import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.experimental.sparse import BCOO, BCSR
from jax.test_util import check_grads
from scipy import sparse, special
from support import oracles
from support.processes import COUNTS, MATRIX, OWN, PROCESSES, TABLES, prior

import jaxcount as jc

EXPECTED = {"nbp": MATRIX["nbp"], "gnbp": MATRIX["gnbp_tables_summed_out"], "bnbp": MATRIX["bnbp"]}
each_process = pytest.mark.parametrize("process", PROCESSES)


def split_entry(counts):
    """A BCOO matrix with a repeated coordinate and padding."""
    matrix = BCOO.fromdense(counts, nse=np.count_nonzero(counts) + 2)
    data = jnp.append(matrix.data.at[0].add(-1), 1)
    return BCOO((data, jnp.vstack([matrix.indices, matrix.indices[0]])), shape=counts.shape)


@pytest.mark.slow
@each_process
def test_every_kind_of_input_gives_the_reference_value(process):
    law = prior(process)
    on_host = [np.ndarray.tolist, sparse.csr_matrix, sparse.coo_array, pd.DataFrame, jc.Counts]
    pytrees = [jnp.asarray, jc.prepare, split_entry, BCSR.fromdense]
    values = [law.log_prob(convert(COUNTS)) for convert in on_host + pytrees]
    values += [jax.jit(lambda law, x: law.log_prob(x))(law, make(COUNTS)) for make in pytrees]
    values += [jax.jit(lambda law: law.log_prob(BCOO.fromdense(COUNTS, nse=9)))(law)]
    values += [law.log_prob(COUNTS.astype(float)), law.log_prob(np.pad(COUNTS, ((0, 0), (3, 1))))]
    np.testing.assert_allclose(values, EXPECTED[process], rtol=1e-12)


@each_process
@pytest.mark.parametrize(
    ("counts", "mass", "concentration"),
    [
        ([[0, 0], [0, 0], [0, 0]], 4.5, 1.3),
        ([[], [], []], 4.5, 1.3),
        ([[352_698, 1, 0, 2, 2], [0, 1, 70, 0, 0], [9_000, 0, 65, 1, 1]], 4.5, 1.3),
        ([[5, 1, 1], [0, 0, 0], [30, 0, 2]], 1e-6, 1e-6),
        ([[5, 1, 1], [0, 0, 0], [30, 0, 2]], 1e6, 1e7),
    ],
)
def test_density_at_extremes(process, counts, mass, concentration):
    counts = np.array(counts, int)
    law = prior(process, mass, concentration)
    expected = oracles.log_matrix(process, counts, mass, concentration, OWN[process])
    np.testing.assert_allclose(law.log_prob(counts), expected, rtol=1e-9)
    np.testing.assert_allclose(law.log_prob(counts[None]), [expected], rtol=1e-9)


@each_process
def test_merging_repeated_columns_changes_nothing(process):
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(0.4, 0.4, (3, 300))
    law = prior(process)
    np.testing.assert_allclose(law.log_prob(counts), law.log_prob(counts[None])[0], rtol=1e-12)


@each_process
def test_columns_sum_to_their_poisson_rate(process):
    law = prior(process, 2.0, 12.0, OWN[process][:2])
    columns = np.indices((45, 45)).reshape(2, -1).T[1:, :, None]
    rate = law.expected_num_columns
    np.testing.assert_allclose(jnp.exp(law.log_prob(columns)).sum(), rate * np.exp(-rate), 1e-6)


@pytest.mark.slow
@each_process
@pytest.mark.parametrize("convert", [jc.prepare, jnp.asarray])
def test_gradients_match_finite_differences(process, convert):
    @jax.jit
    def log_prob(counts, *parameters):
        return prior(process, *parameters).log_prob(counts)

    counts = convert(COUNTS)
    check_grads(lambda *x: log_prob(counts, *x), (4.5, 1.3, OWN[process]), 1, eps=1e-6)


@pytest.mark.slow
@each_process
def test_parameters_and_matrices_broadcast(process):
    masses = np.array([[1.0], [4.5]])
    matrices = np.stack([COUNTS, TABLES, 0 * COUNTS])
    expected = [[prior(process, m).log_prob(x) for x in matrices] for m in masses[:, 0]]
    law = prior(process, masses)
    assert (law.batch_shape, law.event_shape) == ((2, 1), (3, 1))
    np.testing.assert_allclose(law.log_prob(matrices), expected, rtol=1e-12)
    np.testing.assert_allclose(law.log_prob(jc.prepare(COUNTS)), np.array(expected)[:, :1])
    stacked = jax.vmap(lambda mass: prior(process, mass))(masses[:, 0])
    np.testing.assert_allclose(stacked.log_prob(COUNTS), np.array(expected)[:, 0])


@each_process
def test_density_follows_the_callers_dtype(process):
    law = prior(process, np.float32(4.5), np.float32(1.3), OWN[process].astype(np.float32))
    assert law.log_prob(COUNTS).dtype == np.float32
    np.testing.assert_allclose(law.log_prob(COUNTS), EXPECTED[process], rtol=1e-5)


@each_process
def test_a_vast_sparse_matrix_is_never_densified(process):
    rows, columns = COUNTS.nonzero()
    wide = sparse.coo_array((COUNTS[rows, columns], (rows, columns * 10**11)), (3, 10**12))
    np.testing.assert_allclose(prior(process).log_prob(wide), EXPECTED[process], rtol=1e-12)


@pytest.mark.slow
def test_joint_density_with_tables():
    law = prior("gnbp")
    expected = oracles.log_matrix("gnbp", COUNTS, 4.5, 1.3, OWN["gnbp"], TABLES)
    joint = jax.jit(lambda law, counts, tables: law.log_prob(counts, table_counts=tables))
    values = [law.log_prob(sparse.csr_array(COUNTS), table_counts=TABLES)]
    values += [joint(law, make(COUNTS), make(TABLES)) for make in (jnp.asarray, jc.prepare)]
    np.testing.assert_allclose(values, expected, rtol=1e-12)
    assert joint(law, TABLES, COUNTS) == -np.inf
    assert joint(law, jc.prepare(COUNTS), jc.prepare(TABLES[::-1])) == -np.inf
    check_grads(lambda *x: joint(prior("gnbp", *x), COUNTS, TABLES), (4.5, 1.3, OWN["gnbp"]), 1)


def test_tables_sum_out():
    law = prior("gnbp")
    choices = [range(min(n, 1), n + 1) for n in COUNTS.ravel()]
    tables = np.reshape(list(itertools.product(*choices)), (-1, *COUNTS.shape))
    total = special.logsumexp(law.log_prob(COUNTS, table_counts=tables))
    np.testing.assert_allclose(total, EXPECTED["gnbp"], rtol=1e-12)


@pytest.mark.slow
@each_process
@pytest.mark.parametrize("bad", [-1, 0.5, np.nan, np.inf])
def test_a_value_that_is_not_a_count(process, bad):
    counts = COUNTS.astype(float)
    counts[1, 4] = counts[2, 0] = bad
    with pytest.raises(ValueError, match="row 1, column 4"):
        prior(process).log_prob(counts)
    with pytest.raises(ValueError, match=r"index \(0, 1, 4\)"):
        prior(process).log_prob(counts[None])
    assert jax.jit(lambda law, x: law.log_prob(x))(prior(process), counts) == -np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.NBP(-1, 1, 3), "mass is -1"),
        (lambda: jc.NBP(1, [1, np.nan], 3), r"concentration\[1\] is nan"),
        (lambda: jc.NBP(1, 1, 0), "num_rows must be at least 1"),
        (lambda: jc.NBP(1, 1, 2.5), "num_rows must be an integer"),
        (lambda: jc.NBP(1, 1, 3, max_columns=0), "max_columns must be at least 1"),
        (lambda: jc.NBP([1, 2], [1, 2, 3], 3), r"mass \(2,\), concentration \(3,\)"),
        (lambda: jc.GNBP(1, 1, [0.5, 1.0]), r"probs\[1\] is 1.0"),
        (lambda: jc.GNBP(1, 1), "either probs or logits"),
        (lambda: jc.BNBP(1, 1, [1, 1, 0]), r"dispersion\[2\] is 0"),
        (lambda: jc.BNBP(1, 1, [2.0, 1.0], num_rows=3), "one value for each row"),
        (lambda: jc.GNBP(1, 1, []), "one value for each row"),
        (lambda: jc.GNBP(1, 1, 0.5).expected_num_columns, "give it num_rows"),
        (lambda: jc.NBP(1, 1, 2).log_prob(COUNTS), r"2 rows.*\(3, 6\)"),
        (lambda: prior("gnbp").log_prob(TABLES, table_counts=COUNTS), "row 0, column 0"),
        (lambda: prior("gnbp").log_prob(COUNTS, table_counts=0 * COUNTS), "cannot have 0 tables"),
        (lambda: prior("gnbp").log_prob(COUNTS, table_counts=TABLES[:, :2]), r"\(3, 2\)"),
        (lambda: jax.jit(jc.prepare)(COUNTS), "outside jit"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(("kind", "own"), [(jc.GNBP, 0.4), (jc.BNBP, 1.5)])
def test_one_parameter_serves_every_row(kind, own):
    each = kind(4.5, 1.3, np.full(3, own))
    for shared in kind(4.5, 1.3, own), kind(4.5, 1.3, own, num_rows=3):
        assert shared.log_prob(COUNTS) == each.log_prob(COUNTS)
    assert shared.expected_num_columns == each.expected_num_columns


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0, 0.3])
def test_a_row_of_probability_zero_is_empty_and_changes_nothing(discount):
    def density(probs, counts):
        return jc.GNBP(4.5, 1.3, probs, discount=discount).log_prob(counts)

    probs = np.r_[0, OWN["gnbp"]]
    longer = np.r_[0 * COUNTS[:1], COUNTS]
    value, slopes = jax.value_and_grad(density)(probs, longer)
    expected, expected_slopes = jax.value_and_grad(density)(probs[1:], COUNTS)
    np.testing.assert_allclose([value, *slopes], [expected, 0, *expected_slopes], rtol=1e-10)
    assert density(probs, longer[::-1]) == -np.inf
    for construction in "columns", "rows":
        law = jc.GNBP(4.5, 1.3, probs, discount=discount)
        draws = law.sample(jax.random.key(0), (9,), construction=construction)
        assert draws.any((0, 2)).tolist() == [False, True, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("process", PROCESSES)
def test_a_stack_can_be_prepared(process):
    stack = np.stack([COUNTS, 2 * COUNTS, COUNTS[::-1], 0 * COUNTS]).reshape(2, 2, *COUNTS.shape)
    law = prior(process, np.array([2.0, 5.0]))
    prepared = jc.prepare(stack)
    found = jax.jit(type(law).log_prob)(law, prepared)
    np.testing.assert_allclose(found, law.log_prob(stack), rtol=1e-9)
    with pytest.raises(ValueError, match="Expected one matrix"):
        jc.fit(prepared)
