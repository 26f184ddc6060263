"""The usual script: the official SDK, which does the retries, behind a limiter for each limit."""

import asyncio

import job
from aiolimiter import AsyncLimiter
from openai import APIError, AsyncOpenAI


async def main() -> None:
    request_limit, token_limit = AsyncLimiter(job.RPM), AsyncLimiter(job.TPM)
    async with AsyncOpenAI(base_url=job.URL, api_key=job.KEY, max_retries=5) as client:

        async def ask(prompt: str) -> str | None:
            await token_limit.acquire(len(prompt) // 4 + job.MAX_TOKENS)
            try:
                async with request_limit:
                    completion = await client.chat.completions.create(**job.request(prompt))
            except APIError:
                return None
            return completion.choices[0].message.content

        await job.answer_all(ask)


asyncio.run(main())
