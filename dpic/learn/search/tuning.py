"""The stage that searches on return over thresholds and weights. It needs no teacher.

The method is the separable natural evolution strategy (Schaul, Glasmachers and Schmidhuber, 2011), with
mirrored pairs on common seeds. One episode says little about one tree, but a generation says which way to
move every number at once.
"""

from dataclasses import replace

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.fit.regression import USUAL_TERMS
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.parameters import Parameters
from dpic.learn.search.racing import beats, race
from dpic.learn.search.settings import Plan
from dpic.learn.search.variants import Layout, Variants


def tune(tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
    """The tree with better numbers, or as it was if they prove no better on fresh seeds."""
    settings, begin = evaluator.settings, evaluator.spent
    if evaluator.episodes_in(steps) < 8 * settings.pairs:  # four generations
        return tree
    [played] = evaluator.compare([tree], 16, settings.states)
    policy = replace(evaluator.inner.template, body=tree)
    parameters = Parameters(policy, played.observations, evaluator.plan, evaluator.rng)
    if not parameters.affines:
        return tree
    mean, sigma = parameters.start.copy(), settings.sigma * parameters.free
    layout, late, done = Layout(parameters), [], 0.0
    while done < 1:
        mean, sigma = _generation(layout, mean, sigma, steps / settings.generations, evaluator)
        done = (evaluator.spent - begin) / (steps * (1 - settings.match_share))
        _sparsify(parameters, mean, sigma, float(np.interp(done, (0.35, 0.7), (0, 1))), evaluator.plan)
        if done >= 0.7:
            late.append(mean)
    # The mean jitters about the optimum, so the average of the late means is usually nearer to it.
    tuned = parameters.tree(np.mean(late, axis=0) * (mean != 0), settings.resolution)
    return tuned if beats(tuned, tree, steps * settings.match_share, evaluator) else tree


def poll(tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
    """Compass search: races among trees that each move one threshold. With too few steps for one, `tune`.

    Where the best value of one number lies at a cliff, the samples that fall off it hide the others' slopes.
    """
    settings, end = evaluator.settings, evaluator.spent + steps
    count = 2 * len(settings.poll_shifts) * tree.tree.n_splits
    rounds = count and evaluator.episodes_in(steps / count / settings.poll_episodes, 0, settings.polls)
    if not rounds:
        return tune(tree, steps, evaluator)
    [played] = evaluator.compare([tree], 16, settings.states)
    policy = replace(evaluator.inner.template, body=tree)
    parameters = Parameters(policy, played.observations, evaluator.plan, evaluator.rng)
    splits = [each for each in parameters.affines if each.node >= 0]
    for left in range(rounds if splits else 0, 0, -1):
        shifts = np.outer((-1, 1), settings.poll_shifts).ravel() * evaluator.rng.uniform(0.6, 1.7)
        rivals = [_shifted(tree, each.node, each.scale * shift) for each in splits for shift in shifts]
        own, match = max(end - evaluator.spent, 0) / left, 2 * settings.match_share
        best = race(rivals, (1 - match) * own, evaluator)
        tree = best if beats(best, tree, match * own, evaluator) else tree
    return tree


def _shifted(body: Body, split: int, shift: float) -> Body:
    """The new threshold has two digits of the shift."""
    threshold = body.tree.threshold.copy()
    threshold[split] = np.float32(round(threshold[split] + shift, 1 - int(np.floor(np.log10(abs(shift))))))
    return replace(body, tree=replace(body.tree, threshold=threshold))


def _generation(
    layout: Layout, mean: np.ndarray, sigma: np.ndarray, steps: float, evaluator: BudgetedEvaluator
) -> tuple[np.ndarray, np.ndarray]:
    """The next mean and standard deviations, from one batch."""
    settings = evaluator.settings
    noise = evaluator.rng.standard_normal((settings.pairs, len(mean)))
    episodes = evaluator.episodes_in(min(steps / (2 * settings.pairs), settings.sample_steps))
    groups = [evaluator.search_seeds(episodes) for _ in range(settings.pairs // settings.pairs_a_seed)]
    samples = Variants(layout, mean + sigma * np.hstack([noise, -noise]).reshape(-1, len(mean)))
    seeds = np.repeat(groups, 2 * settings.pairs_a_seed, axis=0)
    returns = evaluator.mean_returns(samples, seeds).reshape(len(groups), -1)
    advantage = returns - returns.mean(axis=1, keepdims=True)
    if not advantage.any():
        return mean, np.minimum(sigma * 1.3, 1.0)  # a plateau: look further afield
    plus, minus = (advantage / advantage.std()).clip(-3, 3).reshape(-1, 2).T[:, :, None]
    slope = ((plus - minus) / 2 * noise).mean(axis=0)
    widening = ((plus + minus) / 2 * (noise**2 - 1)).mean(axis=0)
    return mean + settings.mean_rate * sigma * slope, sigma * np.exp(settings.sigma_rate * widening)


def _sparsify(parameters: Parameters, mean: np.ndarray, sigma: np.ndarray, done: float, plan: Plan) -> None:
    """Fix each sum's least weights at zero as `done` goes from 0 to 1, so that the others can make up."""
    for affine, numbers in zip(parameters.affines, parameters.slices, strict=True):
        if affine.free_weights and done > 0:
            weights, spreads = mean[numbers][1:], sigma[numbers][1:]
            rank = np.argsort(np.argsort(-np.abs(weights), kind="stable"))
            is_faint = (
                (np.abs(weights) < plan.settings.faint_weight * done)
                & ((rank > 0) | (affine.node < 0))
                & (done < 1)
            )
            most = plan.max_terms or max(USUAL_TERMS, int(np.count_nonzero(affine.start[1:])))
            dropped = is_faint | (rank >= int(len(weights) + done * (most - len(weights))))
            weights[dropped], spreads[dropped] = 0, 0
