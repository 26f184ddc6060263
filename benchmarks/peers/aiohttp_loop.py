"""The least that can do the job: no limits, retries, order, cache or cost."""

import asyncio

import aiohttp
import job


async def main() -> None:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=job.CONCURRENCY), headers={"authorization": f"Bearer {job.KEY}"}
    ) as session:

        async def ask(prompt: str) -> str:
            async with session.post(f"{job.URL}/chat/completions", json=job.request(prompt)) as reply:
                return (await reply.json())["choices"][0]["message"]["content"]

        await job.answer_all(ask)


asyncio.run(main())
