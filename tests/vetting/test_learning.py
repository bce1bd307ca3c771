from itertools import cycle
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks.guarantee import jobs_until_lost, wrongly_certified
from modelfleet.domain.routing_plan import Binding, Controls
from modelfleet.vetting import bounds
from modelfleet.vetting.comparison import Answer
from modelfleet.vetting.evidence import Evidence
from modelfleet.vetting.samples import Spend
from modelfleet.vetting.state import RouteState
from tests.support.traffic import CHEAP, PRIMARY, Traffic, completion


async def promoted(wrong=0.0, **route):
    traffic = Traffic({"easy": {"small": wrong}}, **route)
    await traffic.send(600)
    assert traffic.ways == {"easy": "small"}
    return traffic


def choose(traffic, text="prompt", job="job", now=1e9):
    return traffic.simulation.chooser.choose(job, traffic.request("easy", text).body, "easy", now)


def test_the_bound_holds_however_often_it_is_looked_at():
    broken = 0
    for seed in range(200):
        random, diverged, low = Random(seed), [0, 0], False
        for rounds in range(
            1, 61
        ):  # one class is audited five times as often as the other, which is three times as big
            diverged[0] += sum(random.random() < 0.25 for _ in range(5))
            diverged[1] += random.random() < 0.05
            strata = [bounds.Stratum(0.25, 5 * rounds, diverged[0]), bounds.Stratum(0.75, rounds, diverged[1])]
            low |= bounds.upper_bound(strata, 0.1) < 0.1
        broken += low
    assert broken <= 10


def test_a_big_class_with_few_samples_is_not_covered_by_a_small_one_with_many():
    assert bounds.upper_bound([bounds.Stratum(0.1, 5000, 0), bounds.Stratum(0.9, 10, 0)], 0.1) > 0.25
    assert bounds.upper_bound([bounds.Stratum(0.1, 10, 0), bounds.Stratum(0.9, 90, 0)], 0.1) < 0.06


async def test_a_secondary_just_worse_than_the_tolerance_is_seldom_certified():
    assert sum([await wrongly_certified({"class": {"small": 0.11}}, seed, 800) for seed in range(40)]) <= 2


async def test_a_secondary_that_turns_wholly_wrong_loses_its_class_within_150_jobs():
    assert max([await jobs_until_lost(seed) for seed in range(15)]) <= 150


async def test_easy_classes_move_and_hard_ones_stay_and_are_given_up_on():
    traffic = Traffic({"easy": {"small": 0.02}, "hard": {"small": 0.6}})
    await traffic.send(2000)
    assert traffic.ways == {"easy": "small"}
    assert traffic.learner.classes["hard"].tallies["small"].compared < 40
    totals = traffic.simulation.report().totals
    assert totals.baseline == 2000 * PRIMARY.cost
    assert totals.saved == totals.baseline - totals.served - totals.vetting > 0.35 * totals.baseline


async def test_an_offloaded_class_is_audited_about_once_in_33_jobs():
    traffic = await promoted()
    before = traffic.learner.classes["easy"].tallies["small"].compared
    await traffic.send(990)
    assert 28 <= traffic.learner.classes["easy"].tallies["small"].compared - before <= 32


async def test_two_that_must_agree_serve_where_neither_could_alone():
    traffic = Traffic({"class": {"left": 0.25, "right": 0.25}})
    await traffic.send(600)
    assert traffic.ways == {"class": "left+right"}
    assert traffic.differed == 0 < traffic.served["left"]


@pytest.mark.parametrize("seed", range(3))
async def test_a_free_model_that_is_nearly_always_right_needs_no_second_opinion(seed):
    free = {"left": Spend(0, 0.1), "right": Spend(0, 0.4)}
    traffic = Traffic({"class": {"left": 0.005, "right": 0.005}}, spends=free, seed=seed, tolerance=0.05)
    await traffic.send(1000)
    assert traffic.ways["class"] in free


async def test_a_confidence_threshold_serves_where_it_catches_the_errors():
    def unsure_when_wrong(random):
        wrong = random.random() < 0.35
        return Answer(CHEAP, completion("no" if wrong else "right"), 0.5 if wrong else 0.95)

    traffic = Traffic({"class": {"small": unsure_when_wrong}})
    await traffic.send(600)
    assert traffic.ways == {"class": "small@0.9"}


@pytest.mark.parametrize(
    ("failure", "moves"), [(Answer(CHEAP, completion("no"), invalid=True), True), (Answer(Spend()), False)]
)
async def test_what_a_validator_catches_is_only_a_cost_but_an_error_counts_against(failure, moves):
    traffic = Traffic(
        {"class": {"small": lambda r: failure if r.random() < 0.35 else Answer(CHEAP, completion("right"))}}
    )
    await traffic.send(600)
    assert bool(traffic.ways) == moves
    assert traffic.differed == 0


async def test_free_text_that_no_judge_could_compare_counts_against():
    essays = [completion("It left our depot on Monday morning."), completion("It has been lost, I am afraid.")]
    primary, small = lambda _: Answer(PRIMARY, essays[0]), lambda random: Answer(CHEAP, random.choice(essays))
    traffic = Traffic({"class": {"small": small}})
    traffic.wrong["class"]["big"] = primary
    await traffic.send(600)
    assert traffic.served == {"big": 600}


async def test_repeats_of_one_prompt_promote_nothing():
    traffic = Traffic({"easy": {"small": 0}})
    await traffic.send(1000, text="the same")
    assert traffic.served == {"big": 1000}


async def test_a_rare_class_that_is_three_times_over_the_tolerance_stays():
    traffic = Traffic({"easy": {"small": 0}, "rare": {"small": 0.7}})
    await traffic.send(2000, ["easy"] * 19 + ["rare"])
    assert traffic.ways == {"easy": "small"}


@pytest.mark.parametrize("seed", range(3))
async def test_a_plan_is_checked_again_when_the_mix_shifts(seed):
    # One answer in five differs, by turns: by chance, a run of bad ones could keep the class from ever being offloaded.
    turns = cycle(["right"] * 4 + ["wrong"])
    wrong = {"easy": {"small": 0}, "so-so": {"small": lambda _: Answer(CHEAP, completion(next(turns)))}}
    traffic = Traffic(wrong, seed=seed)
    await traffic.send(4000, ["easy"] * 7 + ["so-so"])
    assert "so-so" in traffic.ways
    traffic.differed = 0
    assert await traffic.send(1000, ["so-so"], until=lambda: "so-so" not in traffic.ways) <= 100
    await traffic.send(500, ["so-so"])
    assert traffic.differed <= 0.1 * 500


async def test_after_a_shift_a_class_is_offloaded_in_part_and_the_bound_still_holds():
    traffic = Traffic({"first": {"small": 0}, "next": {"small": 0}})
    await traffic.send(1000, ["first"])
    await traffic.send(200, ["next"], until=lambda: "next" in traffic.ways and traffic.learner.state.mix.shifted)
    portion, tally = traffic.learner.state.certified.portion, traffic.learner.classes["next"].tallies["small"]
    assert portion < 1
    assert portion * bounds.upper_bound([bounds.Stratum(1, tally.compared, 0)], 0.1) <= 0.1 + 1e-9
    body = traffic.request("next").body
    choices = [traffic.simulation.chooser.choose(f"job {number}", body, "next", 1e9) for number in range(100)]
    assert sum(choice.way is not None for choice in choices) == pytest.approx(100 * portion, abs=12)


async def test_a_long_good_record_does_not_hide_a_partial_drop():
    traffic = await promoted()
    await traffic.send(5000)
    traffic.wrong["easy"]["small"], traffic.differed = 0.35, 0
    await traffic.send(2000)
    assert not traffic.ways
    assert traffic.differed < 0.1 * 2000


async def test_a_suspended_class_is_restored_if_the_fault_has_passed():
    traffic = await promoted()
    traffic.wrong["easy"]["small"] = 1
    await traffic.send(200, until=lambda: not traffic.ways)
    assert traffic.simulation.report().classes[0].state == "suspended"
    traffic.wrong["easy"]["small"] = 0
    traffic.learner.state.pending.clear()  # comparisons from before the repair
    assert await traffic.send(1500, until=lambda: traffic.ways) < 1500
    assert not traffic.learner.classes["easy"].quarantined


async def test_a_lasting_fault_means_quarantine_and_a_new_trial_later():
    traffic = await promoted(vetting={"quarantine": 500})  # the simulation's clock counts jobs
    traffic.wrong["easy"]["small"] = 1
    await traffic.send(200)
    assert traffic.simulation.report().classes[0].state == "quarantined"
    traffic.wrong["easy"]["small"], spent = 0, traffic.learner.state.account.vetting
    await traffic.send(200)
    assert not traffic.ways
    assert traffic.learner.state.account.vetting == spent
    await traffic.send(600)
    assert traffic.ways == {"easy": "small"}


async def test_the_pace_grows_with_what_is_known_and_keeps_audits_within_their_lag():
    offloaded, hopeless = Traffic({"class": {"small": 0}}), Traffic({"class": {"small": 1}})
    assert offloaded.learner.pace() == hopeless.learner.pace() == 16
    await offloaded.send(3200)
    await hopeless.send(3200)
    assert (offloaded.learner.pace(), hopeless.learner.pace()) == (45, 100)
    assert Traffic({"class": {"small": 0}}, mode="shadow").learner.pace() is None


async def test_a_router_stops_offloading_when_audits_fall_behind():
    traffic = await promoted()
    choices = [choose(traffic, job=f"late {number}") for number in range(200)]
    assert 70 < sum(choice.way is not None for choice in choices) <= 140
    assert choices[-1].behind
    assert choose(traffic, job="late 0").way  # routing a job again takes no further place
    traffic.simulation.chooser.withdraw("late 1", choices[1])  # nor does one that found no room
    assert choose(traffic, job="later").way


async def test_a_prompt_far_outside_the_vetted_sizes_goes_to_the_primary():
    traffic = await promoted()
    assert choose(traffic).way
    assert choose(traffic, "long " * 1000).way is None
    traffic.wrong["easy"]["small"] = 1
    await traffic.send(40, text="long " * 1000)
    assert traffic.learner.classes["easy"].vetted_sizes[1] < 1000  # a size that it failed at has not been vetted


@pytest.mark.parametrize("model", ["small", "big"])
async def test_other_weights_start_the_evidence_afresh(model):
    traffic = await promoted()
    learner, chooser = traffic.learner, traffic.simulation.chooser
    plan = learner.plan(0)
    changed = plan.bindings | {model: Binding(plan.bindings[model].settings, ("new weights",))}
    chooser.follow(plan, changed)
    assert choose(traffic).way is None  # the router does not wait for the analysis
    assert learner.rebind(traffic.settings, changed, Controls())
    assert not learner.plan(0).classes
    assert not learner.classes["easy"].tallies


async def test_vetting_that_never_pays_stays_within_its_stake():
    traffic = Traffic({"class": {"small": 0.12}}, spends={"small": PRIMARY.times(0.5)}, vetting={"stake": 60})
    await traffic.send(2500)
    assert 0 < traffic.learner.state.account.vetting.cost <= 61 * PRIMARY.cost


@pytest.mark.parametrize(("route", "best"), [({}, "cheap"), ({"weights": {"duration": 1}}, "quick")])
async def test_weights_say_whether_money_or_time_counts(route, best):
    spends = {"cheap": Spend(50_000, 0.8), "quick": Spend(400_000, 0.1)}
    traffic = Traffic({"class": {"cheap": 0, "quick": 0}}, spends=spends, **route)
    await traffic.send(600)
    assert traffic.ways == {"class": best}


@pytest.mark.parametrize(("small", "moves"), [(Spend(0, 0.3), True), (Spend(0, 1.2), False), (Spend(5, 0.1), False)])
async def test_beside_a_free_primary_run_time_is_what_is_saved(small, moves):
    traffic = Traffic({"class": {"small": 0}}, spends={"big": Spend(0, 1.0), "small": small}, tolerance=0.25)
    await traffic.send(200)
    assert bool(traffic.ways) == moves


async def test_a_canary_is_compared_and_never_served():
    traffic = Traffic({"class": {"small": 0.9, "new": 0}}, canaries=["new"])
    await traffic.send(500)
    assert traffic.served == {"big": 500}
    assert traffic.learner.classes["class"].tallies["new"].compared >= 200


async def test_the_number_of_classes_is_bounded_and_the_offloaded_ones_are_kept():
    traffic = await promoted(vetting={"max_classes": 30})
    traffic.wrong |= {f"class{number}": {"small": 0} for number in range(500)}
    await traffic.send(600, ["easy"] * 100 + list(traffic.wrong))
    assert len(traffic.learner.classes) <= 30
    assert "easy" in traffic.learner.classes


async def test_a_ban_overrides_a_pin_and_a_rollback():
    traffic = await promoted()
    learner, held = traffic.learner, Controls(1, pins={"easy": "small"}, rollback=1, held={"easy": "small"})
    learner.rebind(traffic.settings, learner.state.bindings, replace(held, bans=(("small", ""),)))
    assert not learner.plan(0).classes


async def test_what_is_learnt_survives_being_stored():
    learner = (await promoted(0.03)).learner
    for value, kind in ((learner.state, RouteState), (learner.classes["easy"], Evidence)):
        assert msgspec.json.decode(msgspec.json.encode(value), type=kind) == value
