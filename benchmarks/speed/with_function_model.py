"""W4's peer, pydantic-evals over a `FunctionModel` that skips the SDK: `with_function_model.py CASES CONCURRENCY`."""

import asyncio
import sys
from dataclasses import dataclass

import shop
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from shop_framework import CHECKS, agent


async def scripted(messages, _info):
    order = shop.order_in(messages[0].parts[-1].content)
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("query_logistics", {"order_id": order})])
    return ModelResponse([TextPart(f"Order {order} has shipped.")])


@dataclass
class Holds(Evaluator):
    check: int

    def evaluate(self, ctx):
        return CHECKS[self.check](ctx.output, ctx.metadata)


async def main(cases, concurrency):
    written = [Case(name=f"case-{n}", inputs=shop.question(n), metadata=str(n)) for n in range(int(cases))]
    dataset = Dataset(name="shop", cases=written, evaluators=[Holds(check) for check in range(len(CHECKS))])

    async def ask(text):
        return await agent.run(text)

    with agent.override(model=FunctionModel(scripted)):
        report = await dataset.evaluate(ask, max_concurrency=int(concurrency), progress=False)
    print(sum([each.value for each in case.assertions.values()] == [True] * 3 for case in report.cases))


asyncio.run(main(*sys.argv[1:]))
