"""The profile of a model whose chat template drops tools, such as SmolLM2.

Such a model can write a list of calls, but cannot tell when to stop calling. So the list is taken as a plan:
calls that need no earlier result run at once, each later one is written again once that result is known,
and then the answer is asked for without tools. The rest of a plan travels in the reply's `native`.
"""

from ferrule.events import Emit
from ferrule.messages import AIMessage
from ferrule.models.local.drafting import Drafter, prompt_for
from ferrule.models.local.engine import Engine
from ferrule.models.local.planning import first_step, next_step
from ferrule.models.local.transcript import Transcript
from ferrule.models.local.writing import write_answer
from ferrule.protocols import Request

_NATIVE = "local"


async def reply(engine: Engine, request: Request, emit: Emit) -> AIMessage:
    transcript = Transcript.of(request.messages)
    if request.tools and request.tool_choice != "none":
        drafter = Drafter(engine, request.tools, transcript)
        forced = [tool for tool in request.tools if request.tool_choice in ("required", tool.name)]
        if transcript.current.steps:
            calls, plan = await next_step(drafter, _plan_so_far(request), forced)
        else:
            calls, plan = await first_step(drafter, forced)
        if calls:
            native = {_NATIVE: {"plan": plan}} if plan else {}
            return AIMessage("", calls, finish=engine.finish, usage=engine.usage, native=native)
    return await write_answer(engine, await prompt_for(engine, transcript.for_answer()), request, emit)


def _plan_so_far(request: Request) -> list[str]:
    last = next(message for message in reversed(request.messages) if isinstance(message, AIMessage))
    offered = {tool.name for tool in request.tools}
    return [name for name in last.native.get(_NATIVE, {}).get("plan", ()) if name in offered]
