"""Workflows over HTTP."""

import datetime

import pytest
from fastapi import Request

from ferrule.graph import interrupt
from ferrule.server import create_app
from ferrule.server.bodies import ResumeRequest, WorkflowRequest
from ferrule.server.jobs import LocalRunner
from ferrule.testing import ScriptedModel
from ferrule.workflow import Workflow, example_files, node
from tests.support.server import running, text_of, types_of


@node(name="ServerTestAsk")
def ask(question: str) -> str:
    return interrupt(question)


@node(name="ServerTestDay")
def day(number: int) -> datetime.date:
    return datetime.date(2030, 1, number)


def haiku_app(**options):
    echo = ScriptedModel(lambda request: request.messages[-1].content)
    workflows = {"haiku": Workflow.load(example_files()["haiku"])}
    return create_app((), workflows, runner=LocalRunner(model=echo), **options)


@pytest.mark.parametrize("store", [None, ":memory:"])
async def test_a_workflow_streams_its_nodes_and_gives_their_outputs(store):
    async with running(haiku_app(store=store)) as client:
        stream = await client.stream("/v1/workflows/haiku/runs", inputs={"topic.value": "비"}, stream=True)
        events = await stream.until()
        assert types_of(events).count("node_finished") == 3
        written = text_of(event["event"] for event in events if event.get("source") == "poet")
        assert written == events[-1]["output"]["haiku"]["value"] == "Write me a haiku about 비"
        assert events[-1]["usage"]["total_tokens"] > 0 and '"$"' not in str(events).replace("'", '"')
        assert (await client.post("/v1/workflows/haiku/runs"))["status"] == "completed"


async def test_a_caller_sets_inputs_but_not_tools_or_endpoints():
    async with running(haiku_app()) as client:
        assert (await client.get("/v1/workflows"))[0]["inputs"] == ["topic.key", "topic.value", "poet.prompt"]
        for port in ("poet.tools", "poet.base_url", "poet.api_key_env", "nobody.value"):
            reply = await client.post("/v1/workflows/haiku/runs", inputs={port: "x"})
            assert reply.status == 422 and "cannot set" in reply["error"]["message"]
        assert (await client.post("/v1/workflows/other/runs")).refusal == (404, "workflow_not_found")
        assert (await client.get("/v1/sessions")).body == []


async def test_outputs_inside_a_loop_are_lists_of_plain_json():
    workflow = Workflow("days").add("each", "ForEach", items=[3, 1, 2]).add("day", day)
    async with running(create_app((), workflow.connect("each.item", "day.number"))) as client:
        run = await client.post("/v1/workflows/days/runs")
        assert run["output"]["day"] == {"output": ["2030-01-03", "2030-01-01", "2030-01-02"]}


async def test_a_route_of_ones_own_runs_and_resumes_a_workflow_that_is_not_served():
    def drafting():
        app, workflow = create_app(), Workflow("draft").add("ask", ask, question="Which colour?")

        @app.post("/draft")
        async def start(request: Request, body: WorkflowRequest):
            return await app.run_workflow(request, workflow, body)

        @app.post("/draft/{session}")
        async def resume(request: Request, session: str, body: ResumeRequest):
            return await app.resume_workflow(request, workflow, session, body)

        return running(app)

    answer = {"ask": {"answer": "blue"}}
    async with drafting() as client:
        for session in "ab":
            assert (await client.post("/draft", session=session))["pending"][0]["reason"] == "input"
        assert len((await client.get("/v1/approvals")).body) == 2
        assert (await client.post("/v1/sessions/a/resume", decisions=answer))["output"]["ask"][
            "output"
        ] == "blue"
    async with drafting() as client:
        assert (await client.post("/v1/sessions/b/resume", decisions=answer)).status == 404
        assert (await client.post("/draft/b", decisions=answer))["status"] == "completed"


async def test_a_workflow_from_a_file_is_served_under_its_stem_as_workers_know_it(tmp_path):
    Workflow("Days / nights").add("day", day, number=1).save(tmp_path / "days.yaml")
    async with running(create_app((), Workflow.load(tmp_path / "days.yaml"))) as client:
        assert (await client.post("/v1/workflows/days/runs"))["status"] == "completed"
