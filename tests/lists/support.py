"""Drivers of `with_limit` for the contract suite."""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer

import langchain_mosaic
import llama_index_mosaic
from mosaic import ContextManager, from_openai
from tests.contract.drivers import LlamaIndexDriver, Middleware


def context_with(messages):
    context = ContextManager()
    context.add_messages(messages)
    return context


class LimitedGraph(Middleware):
    """LangChain's own agent, with no middleware. Its checkpoint has the messages."""

    def build(self):
        model = langchain_mosaic.with_limit(self.model(), **self.options)
        self.agent = create_agent(model, self.agent_tools(), system_prompt=self.system, checkpointer=InMemorySaver())

    def context(self, chat="a"):
        state = self.agent.get_state({"configurable": {"thread_id": chat}})
        return context_with(langchain_mosaic.from_langchain(state.values["messages"]))


class WholeMemory(ChatMemoryBuffer):
    def get(self, *arguments, **keywords):
        return self.get_all()


class LimitedAgent(LlamaIndexDriver):
    """LlamaIndex's own agent, with a memory that hands out all that it has."""

    def build(self):
        llm = llama_index_mosaic.with_limit(self.model(), **self.options)
        self.agent = FunctionAgent(tools=self.agent_tools(), llm=llm, system_prompt=self.system)
        self.memories = {}

    def memory(self, chat):
        return self.memories.setdefault(chat, WholeMemory(token_limit=1))

    def seed(self, messages, chat="a"):
        self.memory(chat).put_messages(llama_index_mosaic.to_llama_index(from_openai(messages)))

    def context(self, chat="a"):
        return context_with(llama_index_mosaic.from_llama_index(self.memory(chat).get_all()))

    async def ask(self, text, chat="a", stream=False):
        self.agent.streaming = stream
        handler = self.agent.run(text, memory=self.memory(chat))
        deltas = [event.delta async for event in handler.stream_events() if isinstance(event, AgentStream)]
        output = await handler
        return "".join(deltas) if stream else str(output)


LIMITED = [LimitedGraph, LimitedAgent]
