"""Real sites, each a process of its own, whose links and processes fail."""

import random
import shutil
import time
from pathlib import Path

import pytest
from support.commands import anabranch, json_of
from support.sites import totals, written

TWO = {"cloud": None, "a": "cloud", "b": "cloud"}
PAIR = {"cloud": None, "a": "cloud"}
TIERS = {"cloud": None, "hub": "cloud", "a": "hub", "b": "hub", "c": "cloud"}


def noise(n):
    return random.Random(n).randbytes(100).hex()


@pytest.mark.parametrize("parsing", [["cloud"], ["a", "hub", "cloud"]], ids=str)
def test_three_tiers_end_with_exact_results(make_fleet, parsing):
    fleet = make_fleet(TIERS)
    fleet.write_plan(parsing)
    for store, count in zip("abc", (3000, 10, 500), strict=True):
        fleet.add(store, count)
    fleet.start()
    fleet.finish()
    fleet.assert_exact()
    found = json_of("status", "state-hub")
    assert (found["running"], found["finished"]) == (False, True)
    assert {name: one["unsent_bytes"] for name, one in found["sites"].items()} == dict.fromkeys(
        ["cloud", "a", "b"], 0
    )


def test_without_a_site_all_of_them_run_here(make_fleet):
    fleet = make_fleet(TIERS)
    for store in fleet.stores:
        fleet.add(store, 100)
    found = json_of("run", fleet.flow, "--network", "network-cloud.json")
    assert found["operators"]["read"]["records_in"] == 300
    fleet.assert_exact()


def test_a_silent_uplink_holds_only_the_windows(make_fleet):
    fleet = make_fleet(TWO, follow=True)
    fleet.start()
    fleet.add("a", 25)
    fleet.add("b", 25)
    fleet.until(lambda: totals() == fleet.expected_totals(before=20))
    fleet.until(lambda: len(fleet.raw("a")) == 25 and not fleet.link("a", "cloud").unsent_records)
    fleet.relays["a"].is_cut = True
    fleet.add("a", 30)
    fleet.add("b", 30)
    fleet.until(lambda: len(written("local-a.jsonl")) == len(fleet.raw("b")) == 55)
    fleet.until(lambda: fleet.link("a", "cloud").unsent_records == 30)
    fleet.until(lambda: ((0, 30), 2 * (30 + 33 + 36 + 39)) in totals("so-far.jsonl"))
    fleet.until(lambda: fleet.status("cloud").waiting_for == ("a",))
    assert (len(fleet.raw("a")), len(totals())) == (25, 6)
    assert "Windows wait for a." in anabranch("status", "state-cloud").stdout
    fleet.relays["a"].is_cut = False
    fleet.until(lambda: totals() == fleet.expected_totals(before=50))
    fleet.until(lambda: fleet.raw("a") == list(range(55)))
    assert written("late.jsonl") == []


def test_an_idle_site_is_passed_only_while_it_says_so(make_fleet):
    fleet = make_fleet(TWO, follow=True, idle="200 ms")
    fleet.add("a", 5)
    fleet.start("cloud", "b")
    fleet.add("b", 35)
    fleet.until(lambda: totals("so-far.jsonl"))
    assert totals() == []
    fleet.start("a")
    fleet.until(lambda: totals() == fleet.expected_totals(before=30))


def test_a_parent_that_runs_out_of_patience_counts_the_rest_as_late(make_fleet):
    fleet = make_fleet(TWO, a={"patience": "1 s"})
    fleet.add("b", 35)
    fleet.start("cloud", "b")
    fleet.until(lambda: totals() == fleet.expected_totals(before=30))
    fleet.add("a", 35)
    fleet.start("a")
    fleet.finish()
    assert [record["n"] for record in written("late.jsonl")] == list(range(30))
    assert fleet.raw("a") == list(range(35))


def test_a_full_buffer_blocks_the_source_and_loses_nothing(make_fleet):
    fleet = make_fleet(PAIR, a={"buffer": "50 kB"})
    fleet.add("a", 3000, noise)
    fleet.start("a")
    fleet.until(lambda: fleet.link("a", "cloud").full_in_seconds == 0)
    assert 45_000 < fleet.link("a", "cloud").unsent_bytes < 55_000
    fleet.start("cloud")
    fleet.finish()
    fleet.assert_exact()


def test_dropped_records_are_the_oldest_and_are_counted_at_both_ends(make_fleet):
    fleet = make_fleet(PAIR, a={"buffer": "200 kB", "when_full": "drop_oldest"})
    fleet.add("a", 5000, noise)
    fleet.start("a")
    fleet.until(lambda: len(written("local-a.jsonl")) == 5000)
    fleet.start("cloud")
    fleet.finish()
    dropped = fleet.link("a", "cloud").dropped
    assert 3000 < dropped == fleet.link("cloud", "a").dropped < 5000
    assert fleet.raw("a") == list(range(dropped, 5000))


def test_a_new_plan_shifts_a_step_one_site_at_a_time(make_fleet):
    fleet = make_fleet({"cloud": None, "hub": "cloud", "a": "hub"}, follow=True)
    fleet.write_plan(["a"])
    fleet.write_plan(["hub"], "in-hub.json")
    fleet.start()
    for site, plan in (("a", "in-hub.json"), ("hub", "in-hub.json"), ("a", "plan.json")):
        fleet.add("a", 20)
        fleet.until(lambda: len(fleet.raw("a")) == fleet.lines["a"])
        fleet.relays[site].is_cut = True
        fleet.add("a", 20)
        fleet.until(lambda site=site: fleet.link(site, fleet.parents[site]).unsent_records)
        fleet.stop(site)
        fleet.start(site, plan=plan)
        fleet.add("a", 20)
        fleet.until(lambda: len(written("local-a.jsonl")) == fleet.lines["a"])
        fleet.relays[site].is_cut = False
    fleet.until(lambda: totals() == fleet.expected_totals(before=170))
    fleet.until(lambda: len(fleet.raw("a")) >= 180)
    assert (fleet.raw("a"), written("late.jsonl")) == (list(range(180)), [])


def test_a_plan_that_moves_keyed_state_is_refused(make_fleet):
    fleet = make_fleet(PAIR, follow=True)
    fleet.start("a")
    fleet.until(lambda: fleet.status("a").running)
    fleet.kill("a")
    Path(fleet.flow).write_text(
        Path(fleet.flow).read_text().replace("size=10,", "size=10, pin='a',")
    )
    moved = Path("plan.json").read_text()
    for step in ("total", "total.late", "total.provisional"):
        moved = moved.replace(f'"{step}": {{"cloud"', f'"{step}": {{"a"')
    Path("plan.json").write_text(moved)
    fleet.start("a")
    assert fleet.processes["a"].wait() == 2
    assert "the plan moves 'total' from cloud to a" in fleet.log("a")


def test_a_restored_folder_is_held_until_it_is_accepted(make_fleet):
    fleet = make_fleet(PAIR, follow=True)
    for copy in (("state-a", "backup"), ("backup", "state-a")):
        fleet.start(*{"cloud", "a"} - fleet.processes.keys())
        fleet.add("a", 10)
        fleet.until(lambda: len(fleet.raw("a")) == fleet.lines["a"])
        fleet.until(lambda: not fleet.link("a", "cloud").unsent_records)
        fleet.stop("a")
        shutil.rmtree(copy[1], ignore_errors=True)
        shutil.copytree(*copy)
    Path("local-a.jsonl").write_text(
        "".join(Path("local-a.jsonl").read_text().splitlines(True)[:10])
    )
    fleet.start("a")
    fleet.until(lambda: fleet.link("a", "cloud").held and fleet.link("cloud", "a").held)
    assert "the folder of a is from a backup" in anabranch("status", "state-cloud").stdout
    assert len(fleet.raw("a")) == 20
    assert anabranch("accept", "state-cloud", "a").returncode == 0
    fleet.until(lambda: fleet.raw("a") == [*range(20), *range(10, 20)])


def test_an_empty_folder_is_a_new_beginning(make_fleet):
    fleet = make_fleet(PAIR, follow=True)
    fleet.add("a", 10)
    fleet.start()
    fleet.until(lambda: len(fleet.raw("a")) == 10)
    fleet.kill("a")
    shutil.rmtree("state-a")
    fleet.start("a")
    fleet.until(lambda: fleet.raw("a") == 2 * list(range(10)))


def test_an_idle_gateway_writes_nothing(make_fleet):
    fleet = make_fleet(TWO, follow=True, idle="100 ms")
    fleet.add("a", 5)
    fleet.start()
    fleet.until(lambda: len(fleet.raw("a")) == 5 and not fleet.link("a", "cloud").unsent_bytes)
    # Each of these windows closes only after several of its reports that it is idle.
    seen = []
    for before in (10, 20):
        fleet.add("b", 11)
        fleet.until(lambda before=before: totals() == fleet.expected_totals(before))
        seen.append({path: path.stat().st_mtime_ns for path in Path("state-a").rglob("*")})
    assert seen[0] == seen[1]


URGENT = """
    read = flow.source("read", connectors.JsonLines("{node}.jsonl"), on_each="store")
    read.sink("local", connectors.JsonLines("local-{node}.jsonl"), on_each="store", grouping="local")
    alarms = read.filter("pick", lambda r: r["n"] % 100 == 0, grouping="local")
    alarms.sink("alarms", connectors.JsonLines("alarms.jsonl"), priority=1)
    read.sink("raw", connectors.JsonLines("raw.jsonl"))
"""


def test_a_higher_priority_is_dropped_last(make_fleet):
    fleet = make_fleet(PAIR, URGENT, a={"buffer": "200 kB", "when_full": "drop_oldest"})
    assert anabranch("plan", fleet.flow, "network-a.json", "-o", "plan.json").returncode == 0
    fleet.add("a", 8000, noise)
    fleet.start("a")
    fleet.until(lambda: len(written("local-a.jsonl")) == 8000)
    fleet.start("cloud")
    fleet.finish()
    assert [record["n"] for record in written("alarms.jsonl")] == list(range(0, 8000, 100))
    assert 0 < len(fleet.raw("a")) < 2000


DOWN = """
    rules = flow.source("rules", connectors.Items(range(50)), pin="cloud")
    rules.sink("copy", connectors.JsonLines("rules-{node}.jsonl"), on_each="store", grouping="broadcast")
    read = flow.source("read", connectors.Items(range(30)), on_each="store")
    counts = read.key_by(lambda n: n % 2).count("count", pin="a")
    counts.sink("write", connectors.JsonLines("counts.jsonl"))
"""


def test_streams_go_down_the_tree_and_across_it(make_fleet):
    fleet = make_fleet(TIERS, DOWN)
    json_of("run", fleet.flow, "--network", "network-cloud.json")
    assert [written(f"rules-{store}.jsonl") for store in "abc"] == [list(range(50))] * 3
    assert sorted(written("counts.jsonl")) == [[0, 45], [1, 45]]


def test_random_cuts_and_kills_over_three_tiers_are_exact(make_fleet):
    fleet, rng = make_fleet(TIERS, follow=True), random.Random(0)
    fleet.write_plan(["a", "hub", "cloud"])
    fleet.start()
    for _ in range(8):
        for store in fleet.stores:
            fleet.add(store, 100)
        # Each fault comes as the new records reach some point on their way.
        store, victim = rng.choice(fleet.stores), rng.choice(list(TIERS))
        fleet.until(lambda store=store: len(written(f"local-{store}.jsonl")) == fleet.lines[store])
        if victim != "cloud" and rng.random() < 0.5:
            fleet.relays[victim].is_cut ^= True
        else:
            fleet.kill(victim)
            fleet.start(victim)
    for relay in fleet.relays.values():
        relay.is_cut = False
    fleet.until(lambda: all(len(fleet.raw(store)) >= 800 for store in fleet.stores))
    fleet.until(lambda: len(totals()) >= len(fleet.expected_totals(before=790)))
    assert [fleet.raw(store) for store in fleet.stores] == [list(range(800))] * 3
    assert (totals(), written("late.jsonl")) == (fleet.expected_totals(before=790), [])


def test_after_a_kill_a_link_is_not_said_to_be_down_since_it_was_up(make_fleet):
    fleet = make_fleet(PAIR, follow=True)
    fleet.start()
    fleet.until(lambda: fleet.link("a", "cloud").connected)
    killed_at = time.time()
    fleet.kill("a")
    fleet.until(lambda: not fleet.status("a").running)
    assert "down for up to" in anabranch("status", "state-a").stdout
    fleet.kill("cloud")
    fleet.start("a")
    fleet.until(lambda: (now := fleet.status("a")).running and not now.sites["cloud"].connected)
    assert fleet.link("a", "cloud").since >= killed_at
    assert "up to" not in anabranch("status", "state-a").stdout
