"""Draw a few combinations that hold every pair of values between them (a covering array)."""

import itertools
import random

CANDIDATES = 20  # that are tried for each combination


def pairs_in(combination):
    """Each two of its (factor, value) items."""
    return {frozenset(pair) for pair in itertools.combinations(combination.items(), 2)}


def completed(chosen, factors, is_possible):
    """The first possible combination that has the chosen values, or None if there is none.

    `is_possible` must also judge a combination that lacks some factors.
    """
    if not is_possible(chosen):
        return None
    factor = next((factor for factor in factors if factor not in chosen), None)
    if factor is None:
        return chosen
    attempts = (completed(chosen | {factor: x}, factors, is_possible) for x in factors[factor])
    return next(filter(None, attempts), None)


def possible_pairs(factors, is_possible):
    """The pairs of values that some whole combination can have."""
    return {
        frozenset({(first, one), (second, other)})
        for first, second in itertools.combinations(factors, 2)
        for one, other in itertools.product(factors[first], factors[second])
        if completed({first: one, second: other}, factors, is_possible)
    }


def covering(factors, is_possible, stages, cost, seed):
    """Combinations that hold all wanted pairs, each the best of a few by new pairs for its cost.

    `stages` lists sets of pairs, which are covered in that order. Where it covers no more, a factor
    takes the value that is listed first.
    """
    draws, wanted, combinations = random.Random(seed), set().union(*stages), []
    missing = set(wanted)

    def worth(pairs):
        """Any pair of the present stage is worth more than all of the later ones."""
        return len(pairs & missing) + len(wanted) * len(pairs & missing & stage)

    def candidate(first_pair):
        chosen = dict(first_pair)
        for factor in draws.sample(list(factors), len(factors)):
            if factor in chosen:
                continue
            gains = {
                value: worth({frozenset({(factor, value), item}) for item in chosen.items()})
                for value in factors[factor]
            }
            options = ({**chosen, factor: x} for x in sorted(gains, key=gains.get, reverse=True))
            chosen = next(x for x in options if completed(x, factors, is_possible))
        return {factor: chosen[factor] for factor in factors}

    while stage := next(filter(None, (pairs & missing for pairs in stages)), None):
        # A set's order differs between processes, and all of pytest's must draw the same.
        starts = sorted((sorted(pair) for pair in stage), key=repr)
        candidates = [candidate(start) for start in draws.choices(starts, k=CANDIDATES)]
        best = max(candidates, key=lambda each: worth(pairs_in(each)) / cost(each))
        missing -= pairs_in(best)
        combinations.append(best)
    for combination in sorted(combinations, key=cost, reverse=True):
        others = [each for each in combinations if each is not combination]
        if wanted <= set().union(*map(pairs_in, others)):
            combinations = others
    return combinations
