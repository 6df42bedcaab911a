"""`with_pydantic_evals.py CASES CONCURRENCY [URL]` prints how many cases passed. A concurrency of 0 is its default."""

import asyncio
import sys
from dataclasses import dataclass

import shop
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from shop_client import reach


@dataclass
class Contains(Evaluator):
    def evaluate(self, ctx):
        return shop.contains(ctx.output, ctx.metadata)


@dataclass
class Called(Evaluator):
    def evaluate(self, ctx):
        return shop.called(ctx.output, ctx.metadata)


@dataclass
class CalledWith(Evaluator):
    def evaluate(self, ctx):
        return shop.called_with(ctx.output, ctx.metadata)


async def main(cases, concurrency, url=None):
    written = [Case(name=f"case-{n}", inputs=shop.question(n), metadata=str(n)) for n in range(int(cases))]
    dataset = Dataset(name="shop", cases=written, evaluators=[Contains(), Called(), CalledWith()])
    async with reach(url) as agent:
        report = await dataset.evaluate(agent, max_concurrency=int(concurrency) or None, progress=False)
    print(sum([each.value for each in case.assertions.values()] == [True] * 3 for case in report.cases))


asyncio.run(main(*sys.argv[1:]))
