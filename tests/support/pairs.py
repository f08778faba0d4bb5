"""A few cases in which every two settings meet, in place of all their combinations."""

from itertools import combinations, product

import pytest


def each_pair(**settings):
    """Parametrize a test so that each value of every setting meets each value of every other."""
    values = list(settings.values())
    cases = list(product(*(range(len(choices)) for choices in values)))

    def pairs_in(case):
        return set(combinations(enumerate(case), 2))

    unmet = set().union(*map(pairs_in, cases))
    chosen = []
    while unmet:
        best = max(cases, key=lambda case: len(pairs_in(case) & unmet))
        unmet -= pairs_in(best)
        chosen.append(best)
    arguments = [
        [choices[index] for choices, index in zip(values, case, strict=True)]
        for case in sorted(chosen)
    ]
    return pytest.mark.parametrize(list(settings), arguments)
