"""What a search is asked to do, and every constant that steers it."""

from dataclasses import dataclass, field, replace

from dpic.base.signature import Whole
from dpic.learn.fit.goals import Body
from dpic.learn.timing import TimeLimit


@dataclass(frozen=True)
class Settings:
    """A share is of the budget of steps, unless said. `python -m benchmarks ablation` varies these."""

    # The teacher's own episodes only start imitation off, and a larger tree needs more of them.
    demonstration_steps: int = 10_000
    demonstration_steps_a_leaf: int = 400
    demonstration_share: float = 0.15

    imitation_shares: tuple[float, float] = (0.1, 0.35)  # at 16 and 64 leaves: search does less for more
    imitation_episodes: int = 300  # imitation gains most from an episode, so a small budget goes to it first
    selection_share: float = 0.3  # of imitation's steps, for the race among its trees
    rounds: int = 24  # each gives new structures for that race
    rounds_with_weights: int = 8  # such trees are slow to fit, and tuning does more for them
    first_rounds: int = 3  # each waits for the states of the one before it, and fits its trees afresh
    round_episodes: int = 100  # enough to rank trees roughly; the race does the rest
    alphas: tuple[float, ...] = (0.0, 0.2, 2.0)  # from the advantage alone to little more than cloning
    # For each α, the share of its fit's rows that come from just before a fall in reward, such as a crash.
    fall_shares: tuple[float, ...] = (0.0, 0.4, 0.0)
    fall_quantile: float = 0.05  # of the teacher's rewards ahead: anything lower is a fall
    # The most rows that a round keeps from before falls: as a share of its states, and for each such state.
    fall_rows: tuple[float, int] = (0.2, 8)
    fit_share: float = 0.8  # the most of the data in one fit, so that each tree gets another sample
    rows_a_leaf: int = 400  # in one fit; more take longer, and give no better return
    least_rows: int = 2500
    most_cells: int = 12_000_000  # rows times inputs, which bounds a fit's memory
    warm_start_leaves: int = 8  # a larger tree is fitted from the last round's, since that is quicker

    cycle_episodes: int = 2500  # in the first cycle of search on return: enough for tuning to settle
    patience: int = 6  # stages of search that may change nothing before the search ends
    states: int = 2500  # of the tree's own, which place and scale its changes

    pairs: int = 24  # of mirrored samples in a generation of tuning
    pairs_a_seed: int = 4  # common seeds cancel luck, and several sets of them avoid fitting to one
    generations: int = 30  # at least, if the steps allow an episode for each sample
    sample_steps: int = 1000  # at most; beyond that, more generations do more than longer ones
    sigma: float = 0.2  # at first, in units of the states' spread about a threshold
    mean_rate: float = 1.5  # above the usual 1, since a stage has few generations
    sigma_rate: float = 0.25  # lets each number find its own scale
    inputs_tried: int = 8  # in a sum, before it is cut to the few that matter
    most_parameters: int = 100  # at once: more would drown each one's effect in the others'
    faint_weight: float = 0.15  # a smaller one, in those units, is dropped to keep sums short
    resolution: float = 0.02  # tuned numbers are rounded to this, in those units, to keep them short
    match_share: float = 0.15  # of a tuning stage's steps, for its result against the tree that it was given
    poll_shifts: tuple[float, ...] = (0.01, 0.03, 0.1)  # each way, in the units of `sigma`
    poll_episodes: int = 60  # for each shifted tree, at least
    polls: int = 4  # the most races in one stage

    mutants: int = 96  # in a generation: most are harmful, and cost an episode or two
    screening_episodes: int = 150  # the most that a mutant must lead through
    ties: int = 6  # episodes that a mutant may tie in, since many change only rare states
    guided_share: float = 0.6  # of new splits, those that the teacher's costs place; the rest are random
    # The odds of each mutation: shift, relabel, resplit, insert, remove, rotate. Only an insertion grows.
    mutation_odds: tuple[float, ...] = (0.22, 0.08, 0.15, 0.4, 0.05, 0.1)

    race_episodes: int = 2000  # for a tree in one round: beyond that, no gap that matters is in doubt
    lead: float = 0.7  # standard errors to replace a tree; with less, luck hides that tuning has stalled
    sure_episodes: int = 1200  # without a failure, they put its rate below 1 in 400 with 95% confidence
    target_episodes: int = 400  # at least, before a mean counts as above a target
    sure_share: float = 0.12  # the most for one such test
    pruning_share: float = 0.05
    pruning_slack: float = 0.001  # of the return: what all the removed leaves together may have gained
    least_pruning_episodes: int = 100  # fewer would miss what a rarely needed leaf is for
    tidy_share: float = 0.015
    tidy_rows: int = 50_000  # enough that a split which none of them needs is rarely needed

    # When going on from a tree, the result must lead it by so many standard errors, or that tree stays.
    resume_lead: float = 1.5
    resume_share: float = 0.1
    resume_episodes: int = 20  # at least, unless time is short

    # For a tree that is far below its teacher, in `learn.advice`.
    far_shares: tuple[float, float] = (0.1, 0.03)  # of the teacher's return, and of its lead on idling
    full_share: float = 0.75  # of the leaves allowed: with fewer in use, more would not help
    trial_rows: int = 6000
    telling_saving: float = 0.25  # of the costs, by another form of tree
    few_episodes: int = 1000  # the search on return does little with fewer
    rising_share: float = 0.25  # of the gap, gained in the second half of the run
    longer_factor: int = 4

    # Under a limit of time.
    overtime_shares: tuple[float, float] = (0.05, 0.2)  # for a late stage; and with claims, for their proof
    repeat_share: float = 0.5  # past it, and behind its schedule, a stage is not repeated

    # Trees of wide sums, in `learn.oblique`. Noise is a share of a split's margin or an output's spread.
    most_oblique_leaves: int = 64  # a soft tree computes every leaf for every row
    most_oblique_inputs: int = 400  # a step solves a system of this size for each sum
    most_discrete_inputs: int = 32  # with more, a choice among actions is better served by a few of them
    least_oblique_steps: int = 200_000  # with fewer, only several outputs repay the time of the soft fits
    plain_rounds: int = 2  # of the general method's imitation come first, for discrete actions
    soft_share: float = 0.08
    soft_steps: int = 120_000  # at least, or half of the budget
    soft_round_steps: int = 4000
    soft_rounds: tuple[int, int] = (4, 30)
    soft_updates: int = 1200  # in a round
    soft_steepness: float = 3.0  # at the start of a later round: soft enough for a split to move
    soft_alpha: float = 0.2  # as in `alphas`
    soft_memory: float = (
        0.85  # of the states, those kept each round: early trees stray where later ones do not
    )
    jitter: float = 0.2  # of the states' spread, for the further states that the teacher labels
    climb_cycles: int = 6  # before the sums are shortened, and again after
    climb_episodes: int = 60  # at least, in a cycle
    check_share: float = 0.1  # of a cycle, for its match
    batches: int = 250  # in the whole budget, unless each would have fewer steps than `least_batch`
    least_batch: int = 6000
    divergence: float = 0.04  # Kullback-Leibler, of the first step
    output_noise: float = 0.25
    split_noises: tuple[float, float] = (0.05, 0.15)  # with continuous and with discrete actions
    last_noise: float = 0.5  # of the first
    least_noise: float = 0.3  # of that schedule, which is as far as the gradient may lower an output's
    damping: float = 0.03
    discount: float = 0.995
    trace: float = 0.8  # the λ of the advantages: less trusts the critic more
    critic_batches: int = 8  # the latest, which it is fitted to
    steps_an_update: int = 24  # of the critic
    critic_updates: int = 250  # at most, for a batch
    term_losses: tuple[float, ...] = (0.1, 0.5, 2.5, 12.0, 60.0)  # divergences, shared among a tree's terms
    term_price: float = 0.02  # of the return, for all the terms that a tree of its shape could have

    # Under a risk.
    risk_aim: float = 0.5  # of its limit: a test needs ever more episodes as the rate nears the limit
    review_share: float = 0.02  # the most for measuring a tree's failure rate between two stages
    review_failures: int = 20  # so many tell a rate to within about a quarter
    multiplier_step: float = 2.0  # the most that one review changes a penalty by
    replay_share: float = 0.5  # of a search's episodes, those on seeds that have failed
    rare_rate: float = 0.05  # above it the stages see enough failures, and replay makes trees too timid
    kept_failures: int = 500  # the latest; older ones tell of trees that are gone
    repairs: int = 8  # rounds of review and tuning for one structure, in direct policy search

    # A proof's work is counted in seconds of a usual machine. While steps remain, a new tree is a better bet.
    proof_attempts: int = 6
    quick_proof_work: float = 0.7
    proof_work: float = 4.0
    last_proof_work: float = 30.0
    stabilising_episodes: int = 200  # about the shortest stage of tuning

    # Direct policy search, in `learn.synthesis`. A gain is a share of the size of the return.
    population: int = 16
    wide_sigma: float = 0.7  # from a blank tree, in the units of `sigma`
    fine_sigma: float = 0.3
    # For each start from a blank tree: the shares of an episode that it learns on before the whole.
    first_horizons: tuple[tuple[float, ...], ...] = ((0.05, 0.15, 0.4), (), (1.0,), (0.1, 0.35))
    saturation: float = 2.0  # a formula that is clipped more has little slope left to learn or prove by
    most_starts: int = 16  # from a blank tree, while none keeps the claims
    inputs_evolved: int = 24  # as `inputs_tried`, which is less since a teacher has chosen the first few
    restarts: int = 4
    restart_gain: float = 0.15
    # Starts end at the first share of the budget if a tree keeps the claims, and at the second if none does.
    first_shares: tuple[float, float] = (0.05, 0.35)
    ample_numbers: int = 32  # or once they have tuned so many in all, since many numbers make a start dear
    short_generations: int = 40  # enough to tell a promising start or split from a poor one
    long_generations: int = 200
    generations_a_check: int = 8
    # The most episodes that compare trees of different generations, with constant and with linear leaves.
    check_episodes: tuple[int, int] = (192, 64)
    checks: int = 1000  # the budget should pay for so many of those
    quick_ratio: int = 8  # a sample plays this many times fewer
    hardest_trials: int = 8
    proposals: int = 200  # mutants, when a tree is to grow
    growth_patience: tuple[int, int] = (
        8,
        2,
    )  # attempts that fail to pay, with constant and with linear leaves
    least_gain: float = 0.002
    least_repair: float = 0.03  # the same, as a share of what the margins lack
    proved_leaf_gain: float = 0.015
    margin_shares: tuple[float, ...] = (
        0.1,
        0.35,
        0.8,
    )  # of the widest margin found: one for each proof attempt
    imitation_rounds: int = 2  # for each size of the trees that it starts from

    # The paper's methods fit to all of their states, so these bound the time that a large budget takes.
    paper_rows: int = 400_000
    paper_episodes: int = 300
    viper_round_steps: int = 100_000


@dataclass(frozen=True)
class Plan:
    """The trees that may be tried, the budget of environment steps, and when to stop."""

    max_leaves: int
    steps: int
    splits: str = "axis"
    linear_leaves: bool = False
    seed: int = 0
    method: str | None = None  # one of the paper's, in place of the stages
    target: float | None = None  # a mean return to stop at
    settings: Settings = field(default_factory=Settings)
    limits: tuple[float, ...] = ()  # on the failure rate, for each column of the evaluator's `failed`
    time: TimeLimit | None = None  # with one, `steps` are what `within` makes of it
    start: Body | None = None  # a tree to go on from
    whole: tuple[Whole | None, ...] = ()  # that of the policy's `Inputs`
    max_terms: int | None = None  # the most inputs in one sum
    chooses_splits: bool = False  # whether `splits` give way to wide sums, where those suit the task

    @property
    def has_weights(self) -> bool:
        return self.splits == "linear" or self.linear_leaves

    def within(self, share: float) -> "Plan":
        """For a run that gets a share of the time that is left, if time is limited."""
        if self.time is None:
            return self
        left = self.time.left
        steps = max(int(min(share * left * self.time.rate, self.time.most_steps)), 1)
        return replace(self, steps=steps, time=replace(self.time, end=self.time.end - (1 - share) * left))
