"""Revisions that pass their warm-up and go wrong on real requests. One ModelServer meets them all in turn."""

from lab import eventually, rollouts


def test_no_bad_revision_stays_and_no_rubbish_undoes_a_good_one(either_mode, store):
    namespace, mode = either_mode
    server = namespace.model_server(models=rollouts.good_models(store, 1), replicas=2, **mode)
    server.settle(2)
    good = server.get()["status"]["servingRevision"]
    bad_revisions = rollouts.BROKEN + rollouts.BELOW_GATES

    with server.load() as load:
        for bad in bad_revisions:
            rollouts.stall(server, store, bad)
            assert (load.failures, load.versions, load.revisions) == ([], {1}, {good}), bad.name
    eventually(lambda: sum(server.restarts().values()) == 1, "the crash to be the only restart")

    # The callers whose inputs the revision can answer notice neither its rollout nor its rollback.
    with server.load() as load:
        rollouts.fail_in_probation(server, store)
        eventually(lambda: any(event["reason"] == "ProbationFailed" for event in server.events()), "an event")
        rollouts.settle_despite_rubbish(server, store)
    assert (load.failures, load.versions) == ([], {1, 6, 7})

    outcomes = [entry["outcome"] for entry in rollouts.record(server)["history"]]
    assert outcomes == ["Settled", "RolledBack", *["Stalled"] * len(bad_revisions), "Settled"]
    history = rollouts.command(server, "history")
    assert all(
        clue in history for clue in ["inaccurate.onnx", "ReplayFailed: ", "ProbationFailed: ", "agrees on"]
    )
