from tests.chaos.run import run, schedule

SEED = 1


async def test_every_promise_holds_through_each_fault(tmp_path):
    sent, _ = await run(tmp_path, schedule(SEED, 1, sentinel=False), seed=SEED, lease=2)
    assert len(sent) >= 10_000


async def test_every_promise_holds_through_a_failover(tmp_path):
    sent, _ = await run(tmp_path, schedule(SEED, 1, sentinel=True), seed=SEED, lease=2, sentinel=True)
    assert sum(job.result.state == "succeeded" for job in sent) > len(sent) / 2
