"""lm-deluge with its default retries and no cache. It takes and returns whole lists."""

import job
from lm_deluge import LLMClient
from lm_deluge.models import register_model

# Its built-in models are tied to their providers' addresses, so the simulator needs an entry of its own.
register_model("simulator", job.MODEL, job.URL, "OPENAI_API_KEY")
client = LLMClient(
    "simulator",
    max_new_tokens=job.MAX_TOKENS,
    max_concurrent_requests=job.CONCURRENCY,
    max_requests_per_minute=job.RPM,
    max_tokens_per_minute=job.TPM,
)
replies = client.process_prompts_sync([row["prompt"] for row in job.rows()], show_progress=False)
with job.OUTPUT.open("w") as output:
    for row, reply in zip(job.rows(), replies, strict=True):
        output.write(job.result(row, reply and reply.completion))
