"""Direct policy search: a tree grows a leaf at a time, while that pays and its claims can still be proved.

Starts that the prover finds to fail are fed back, as in counterexample-guided inductive synthesis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.cegis import Verifier
from dpic.learn.search.racing import is_good_enough
from dpic.learn.synthesis import structure
from dpic.learn.synthesis.margins import Margins
from dpic.learn.synthesis.numbers import evolve, simplified
from dpic.learn.synthesis.objective import Objective
from dpic.spec.claims import Claims


@dataclass(frozen=True)
class Found:
    tree: Body
    proved: bool = False


def synthesise(
    evaluator: BudgetedEvaluator,
    imitations: Iterator[Body],
    claims: Claims | None,
    verifier: Verifier | None,
    checkpoint: Callable[[Found], None],
) -> Found:
    """The best tree that is proved, else the best. `imitations` are a teacher's trees, smallest first."""
    settings, plan = evaluator.settings, evaluator.plan
    evaluator.announce("searching for a first tree")
    evaluator.compare([structure.blank(evaluator.inner.template)], 1)  # to know how long an episode is
    episodes = evaluator.episodes_in(plan.steps / settings.checks, 4, settings.check_episodes)
    objective = Objective(
        evaluator,
        evaluator.fresh_seeds(episodes),
        claims and Margins(claims, evaluator.rng),
        saturation=settings.saturation,
    )
    tree = structure.first_tree(objective, list(islice(imitations, 1)))
    best, idle = None, 0
    patience = settings.growth_patience[plan.linear_leaves]
    while True:
        if not idle:
            tree = evolve(tree, objective, settings.long_generations, settings.fine_sigma)
            found, objective = _finished(tree, objective, verifier)
            if best and best.proved and not (found.proved and _pays(found.tree, best.tree, objective)):
                break
            checkpoint(best := found)
            tree = found.tree
            if (
                plan.target is not None
                and found.proved >= bool(verifier)
                and is_good_enough(tree, evaluator, 0)
            ):
                break
        if (
            evaluator.left <= 0
            or idle >= patience
            or (plan.max_leaves == 1 == len(tree.tree.share) and plan.linear_leaves)
        ):
            break
        evaluator.announce("growing the tree")
        objective = objective.refreshed()
        rival = structure.grown(tree, objective, list(islice(imitations, 1)))
        tree, idle = (rival, 0) if _pays(rival, tree, objective) else (tree, idle + 1)
    assert best is not None
    if verifier and not best.proved:
        return replace(best, proved=_examined(best.tree, objective, verifier, settings.last_proof_work))
    return best


def _pays(new: Body, old: Body, objective: Objective) -> bool:
    """On fresh episodes. Under claims a leaf must gain more, since each split makes a proof harder."""
    settings = objective.evaluator.settings
    eased = replace(objective.refreshed(), wanted=0.0)
    own, other = eased.full([new, old])
    added = max(new.tree.n_leaves - old.tree.n_leaves, 1) ** 0.5
    return own.leads(other, added * (settings.proved_leaf_gain if objective.margins else settings.least_gain))


def _finished(tree: Body, objective: Objective, verifier: Verifier | None) -> tuple[Found, Objective]:
    """The tree made simple and, if it keeps the claims, given ever wider margins until they are proved."""
    evaluator, settings, margins = objective.evaluator, objective.evaluator.settings, objective.margins
    if not (verifier and margins and replace(objective, wanted=0.0).full([tree])[0].is_safe):
        return Found(_tidied(tree, objective)), objective
    evaluator.announce("widening the margins")
    widest = evolve(tree, replace(objective, wanted=None), settings.short_generations, settings.fine_sigma)
    room = margins.play([widest], everywhere=True)[1][0].min(axis=0).clip(min=0)
    first = None
    for share in settings.margin_shares:
        wider = replace(objective, wanted=share * room)
        first = first or wider
        if not wider.full([tree])[0].is_safe:
            tree = evolve(tree, wider, settings.long_generations, settings.fine_sigma)
        if not wider.full([tree])[0].is_safe:
            tree = evolve(widest, wider, settings.long_generations, settings.fine_sigma)
        tidy = _tidied(tree, replace(wider, wanted=0.8 * share * room))
        if _examined(tidy, objective, verifier, settings.proof_work):
            return Found(tidy, True), wider
    return Found(tidy), first


def _tidied(tree: Body, objective: Objective) -> Body:
    tree = structure.pruned(tree, objective, objective.evaluator.settings.least_gain / 2)
    return structure.with_shares(simplified(tree, objective), objective)


def _examined(tree: Body, objective: Objective, verifier: Verifier, work: float) -> bool:
    """Whether the claims are proved. Starts that fail or resist join the trials."""
    assert objective.margins is not None
    objective.evaluator.announce("proving the claims")
    examined = verifier.examine(replace(objective.evaluator.inner.template, body=tree), work)
    objective.margins.add(examined.starts)
    return bool(examined.proved)
