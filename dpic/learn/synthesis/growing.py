"""Direct policy search: a tree grows a leaf at a time, while that pays and its claims can still be proved.

Starts that the prover finds to fail are fed back, as in counterexample-guided inductive synthesis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.cegis import Verifier
from dpic.learn.search.feasibility import fittest, is_feasible, review, standing
from dpic.learn.search.racing import beats, is_good_enough
from dpic.learn.synthesis import structure
from dpic.learn.synthesis.margins import Margins
from dpic.learn.synthesis.numbers import evolve, gentler, simplified
from dpic.learn.synthesis.objective import Objective, Score


@dataclass(frozen=True)
class Found:
    tree: Body
    proved: bool = False
    resists: bool = False  # no trial breaks a claim, yet there is no proof
    enough: bool = False  # it reaches the plan's target


def synthesise(
    evaluator: BudgetedEvaluator,
    imitations: Iterator[Body],
    margins: Margins | None,
    verifier: Verifier | None,
    checkpoint: Callable[[Found], None],
) -> Found:
    """The best tree that is proved, else the best. `imitations` are a teacher's trees, smallest first."""
    settings, plan = evaluator.settings, evaluator.plan
    evaluator.announce("searching for a first tree")
    blank = structure.blank(evaluator.inner.template)
    evaluator.compare([blank], 1)  # to know how long an episode is
    review(blank, evaluator)
    seeds = evaluator.fresh_seeds(
        evaluator.episodes_in(plan.steps / settings.checks, 4, settings.check_episodes[plan.linear_leaves])
    )
    objective = Objective(evaluator, seeds, margins, saturation=settings.saturation)
    tree = plan.start or structure.first_tree(objective, list(islice(imitations, 1)))
    checkpoint(Found(tree))
    best, objective = _finished(tree, objective, verifier)
    # Outputs that stay at rest leave parts of the plant still, and so out of the proof.
    if best.resists and (plain := structure.with_one_output(objective)):
        found, alone = _finished(*plain, verifier)
        best, objective = (found, alone) if found.proved else (best, objective)
    checkpoint(best)
    resisting, setbacks = [best.tree] * best.resists, 0
    while not best.enough and len(resisting) < 2 and (rival := _grown(best.tree, objective, imitations)):
        found, objective = _finished(rival, objective.refreshed(), verifier)
        if best.proved and not (found.proved and _pays(found.tree, best.tree, objective)):
            break
        is_by_risks = plan.limits and (best.proved or not verifier)  # until then the claims come first
        if is_by_risks and fittest([best.tree, found.tree], evaluator) is best.tree:
            setbacks += 1
            if setbacks >= settings.growth_patience[plan.linear_leaves]:
                break
            continue
        checkpoint(best := found)
        resisting += [best.tree] * best.resists
    if best.proved or not (verifier and resisting):
        return best
    smallest = resisting[0]  # it has the best chance of a longer proof
    if _examined(smallest, objective, verifier, settings.last_proof_work):
        return Found(smallest, proved=True, enough=_is_enough(smallest, evaluator))
    return best


def _grown(tree: Body, objective: Objective, imitations: Iterator[Body]) -> Body | None:
    """A tree of another structure that pays, unless several attempts find none."""
    evaluator, plan = objective.evaluator, objective.evaluator.plan
    evaluator.announce("growing the tree")
    patience = evaluator.settings.growth_patience[plan.linear_leaves]
    if objective.margins and not replace(objective, wanted=0.0).full([tree])[0].is_safe:
        patience *= 3
    for _ in range(patience):
        if evaluator.left <= 0:
            break
        rival = structure.grown(tree, objective.refreshed(), list(islice(imitations, 1)))
        if _pays(rival, tree, objective):
            return rival
    return None


def _pays(new: Body, old: Body, objective: Objective) -> bool:
    """On fresh episodes. Under claims a leaf must gain more, since each split makes a proof harder."""
    evaluator, settings = objective.evaluator, objective.evaluator.settings
    own, other = replace(objective.refreshed(), wanted=0.0).full([new, old])
    gain = settings.proved_leaf_gain if objective.margins else settings.least_gain
    gain *= max(new.tree.n_leaves - old.tree.n_leaves, 1) ** 0.5
    if not (own.is_safe and other.is_safe):
        return own.leads(other, gain)
    return own.leads(other, gain) and beats(
        new, old, 4 * len(objective.seeds) * evaluator.episode_steps, evaluator
    )


def _finished(tree: Body, objective: Objective, verifier: Verifier | None) -> tuple[Found, Objective]:
    """The tree tuned, made simple and, if it keeps the claims, given wider margins until they are proved.

    The objective that comes back wants the margins that the proof took.
    """
    evaluator, settings, margins = objective.evaluator, objective.evaluator.settings, objective.margins
    evaluator.announce("tuning the tree")
    bare = replace(objective, wanted=0.0)
    if not (margins and bare.full([tree])[0].is_safe):
        tree = evolve(tree, bare, settings.long_generations, settings.fine_sigma)
    if evaluator.penalty:
        tree = _within_risks(tree, bare)
        objective = objective.refreshed()
        bare = replace(objective, wanted=0.0)
    if not (verifier and margins and bare.full([tree])[0].is_safe):
        tree = _tidied(tree, bare)
        return Found(tree, enough=not verifier and _is_enough(tree, evaluator)), bare
    widest = evolve(tree, replace(objective, wanted=None), settings.short_generations, settings.fine_sigma)
    room, tried = margins.play([widest], everywhere=True)[1][0].min(axis=0).clip(min=0), None
    for share in settings.margin_shares:
        evaluator.announce("widening the margins")
        wider = replace(objective, wanted=share * room)
        if tried and wider.full([tree])[0].is_safe:
            # A margin may stay wide right up to the starts from which the tree loses control.
            wider = replace(wider, margins=margins.widened(share / 2))
            if wider.full([tree])[0].is_safe:
                continue
        # The widest tree ignores the return, so it is a start only once a proof has failed.
        for start in (tree, widest) if tried else (tree,):
            tree = evolve(start, wider, settings.long_generations, settings.fine_sigma)
            if wider.full([tree])[0].is_safe:
                break
        tried = _tidied(tree, replace(wider, wanted=0.8 * share * room))
        if _examined(tried, objective, verifier, settings.proof_work):
            return Found(tried, proved=True, enough=_is_enough(tried, evaluator)), wider
        if (gentle := gentler(tried, wider)) is not tried:  # high gains make sets straddle the clipping
            gentle = _tidied(gentle, wider)
            if _examined(gentle, objective, verifier, settings.proof_work):
                return Found(gentle, proved=True, enough=_is_enough(gentle, evaluator)), wider
    assert tried is not None
    return Found(tried, resists=bare.full([tried])[0].is_safe), replace(wider, margins=margins)


def _within_risks(tree: Body, objective: Objective) -> Body:
    """Review and tune by turns, until the risks are kept and the return has stopped rising."""
    evaluator, settings = objective.evaluator, objective.evaluator.settings

    def score(each: Body) -> Score:
        breaks_claims = bool(objective.margins) and not objective.full([each])[0].is_safe
        return Score(breaks_claims, *standing(each, evaluator))

    review(best := tree, evaluator)
    for _ in range(settings.repairs):
        if evaluator.left <= 0:
            break
        tree = evolve(tree, objective.refreshed(), settings.short_generations, settings.fine_sigma)
        review(tree, evaluator)
        own, other = score(tree), score(best)
        best = tree if own < other else best
        if own.is_safe and not own.leads(other, settings.least_gain):
            break
    return best


def _tidied(tree: Body, objective: Objective) -> Body:
    evaluator = objective.evaluator
    plain = simplified(structure.pruned(tree, objective, evaluator.settings.least_gain / 2), objective)
    if not is_feasible(plain, evaluator):  # the objective has too few episodes to show a rare failure
        plain = fittest([plain, tree], evaluator)
    return structure.with_shares(plain, objective)


def _is_enough(tree: Body, evaluator: BudgetedEvaluator) -> bool:
    return evaluator.plan.target is not None and is_good_enough(tree, evaluator, evaluator.plan.target)


def _examined(tree: Body, objective: Objective, verifier: Verifier, work: float) -> bool:
    """Whether the claims are proved. Starts that fail or resist join the trials."""
    assert objective.margins is not None
    objective.evaluator.announce("proving the claims")
    examined = verifier.examine(replace(objective.evaluator.inner.template, body=tree), work)
    objective.margins.add(examined.starts)
    return bool(examined.proved)
