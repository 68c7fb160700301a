from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from tools import TOOLS


def build(url, checkpointer=None):
    model = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="none", timeout=600).bind_tools(TOOLS)

    async def agent(state: MessagesState):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(agent).add_node("tools", ToolNode(TOOLS))
    graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return graph.compile(checkpointer)


async def run(graph, prompt):
    state = await graph.ainvoke({"messages": [("user", prompt)]}, {"recursion_limit": 5000})
    return state["messages"][-1].content


async def stream(graph, prompt):
    chunks = graph.astream({"messages": [("user", prompt)]}, stream_mode="messages")
    return "".join([chunk.content async for chunk, _ in chunks])
