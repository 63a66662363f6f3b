"""The `replay` input of the composite action, with a real application."""

import json

from tests.github.test_application import install_client, workflow, write_reply  # noqa: F401


def fetch_log(workspace):
    install_client(workspace)
    topics = [f"topic {index}" for index in range(16)]
    chats = ([{"role": "system", "content": "long"}, {"role": "user", "content": topic}] for topic in topics)
    records = ({"input": chat, "output": write_reply({"messages": chat})} for chat in chats)
    (workspace / "log.jsonl").write_text("\n".join(map(json.dumps, records)))


def test_replay_runs_a_branch_but_never_a_fork(repository, workflow, provider):  # noqa: F811
    repository.commit({"app/questions.txt": "short"})
    workflow.run_previous_step, workflow.gate_inputs = fetch_log, {"replay": "log.jsonl"}
    assert workflow.run_pull_request(fork=True).exit_code == 3
    assert provider.requests == []
    job = workflow.run_pull_request()
    assert (job.outputs["verdict"], job.outputs["calls"]) == ("fail", "32")
