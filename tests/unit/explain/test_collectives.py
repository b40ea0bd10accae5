"""Who waited for whom, by NCCL's watchdogs."""

from log_samples import explain, timeout


def in_group(rank, local, group, number, operation):
    head = f"[rank{rank}]:[E203 10:00:00.5 ProcessGroupNCCL.cpp:9]"
    status = f"{head} [PG ID 3 PG GUID {group}(PIPELINE_GROUP) Rank {local}] failure detected by watchdog\n"
    return timeout(local, number, operation).replace("[E ProcessGroupNCCL.cpp:475]", head) + status


def told(rank, queued):
    return (
        f"[rank{rank}]:[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout "
        f"from rank 3 and we will try. Last enqueued NCCL work: {queued}, last completed NCCL work: 89.\n"
    )


def test_a_timeout_points_at_the_silent_rank():
    assert "Rank 1 reported no timeout here, so start there." in explain(timeout(0) + timeout(2) + timeout(3)).notes


def test_ranks_of_different_groups_may_wait_in_different_collectives():
    report = explain(in_group(4, 0, 7, 12, "BROADCAST") + in_group(6, 0, 8, 50, "ALLGATHER"))
    assert report.findings == []
    assert report.notes[:2] == [
        "Rank 4 waited in BROADCAST (collective 12), in pipeline group 7.",
        "Rank 6 waited in ALLGATHER (collective 50), in pipeline group 8.",
    ]


def test_ranks_of_one_group_may_not():
    report = explain(in_group(4, 0, 7, 12, "BROADCAST") + in_group(5, 1, 7, 12, "ALLGATHER"))
    assert [finding.cause for finding in report.findings] == ["rank_mismatch"]


def test_a_send_and_its_receive_are_no_mismatch():
    assert explain(timeout(0, 5, "SEND") + timeout(1, 5, "RECV")).findings == []


def test_a_dump_signal_shows_who_had_entered_the_collective():
    assert explain(told(0, 90) + told(1, 89) + timeout(2)).notes[:2] == [
        "Ranks 0, 2 and 3 waited in ALLGATHER (collective 90).",
        "Rank 1 had not entered that collective, so start there.",
    ]


def test_only_a_first_collective_casts_doubt_on_the_transport():
    assert ["NCCL_P2P_DISABLE" in str(explain(timeout(0, number))) for number in (1, 90)] == [True, False]


def test_zero_3_with_ranks_in_different_modules():
    log = "Invalidate trace cache @ step 4: expected module 9, but got module 70\n" + timeout(1, 90, "_ALLGATHER_BASE")
    (finding,) = explain(log).findings
    assert (finding.cause, "set_z3_leaf_modules" in finding.remedies[0].summary) == ("rank_mismatch", True)
