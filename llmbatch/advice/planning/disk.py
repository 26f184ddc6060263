"""The disk space that a job needs while it runs."""

from llmbatch.advice.planning.prompts import USUAL_BYTES_A_TOKEN
from llmbatch.advice.planning.rehearsal import Rehearsal
from llmbatch.providers.batch_limits import MOST_BYTES
from llmbatch.store.journal import MOST_SPARE_BYTES, SPARE_BYTES_A_ROW

# Beside the texts: a row's line in the output and its entry in the worklist; a bought row's stored reply,
# its index and its ledger entry; its receipt and its reply's line while it is in a batch.
BYTES_A_ROW, BYTES_A_BOUGHT_ROW, BYTES_A_BATCHED_ROW = 550, 900, 700
BYTES_A_NUMBER = 21 + 4 + 4  # as text in the output, and as a float in the worklist and in the store
LOG_BYTES = 32 << 20  # SQLite's write-ahead log, at its longest


def disk_needed(rehearsal: Rehearsal, *, batched: bool) -> int:
    """The input is held in the worklist and in the output. An answer is in both, and twice in the store."""
    shares, rows, bought = rehearsal.shares.values(), rehearsal.survey.rows, rehearsal.to_send
    text = USUAL_BYTES_A_TOKEN * sum(share.output_tokens.likely for share in shares)
    numbers = sum(share.vector_numbers for share in shares)
    rows_an_answer = rows / max(1, bought)
    kept = (
        BYTES_A_ROW * rows + (2 * (rehearsal.record_bytes + text) + BYTES_A_NUMBER * numbers) * rows_an_answer
    )
    stored = BYTES_A_BOUGHT_ROW * bought + 2 * text
    needed = kept + stored + min(LOG_BYTES, stored) + min(SPARE_BYTES_A_ROW * bought, MOST_SPARE_BYTES)
    if batched and shares:  # one batch's files at a time
        requests = min(MOST_BYTES, sum(share.load.size for share in shares))
        replies = (BYTES_A_BATCHED_ROW * bought + text + 6 * numbers) / max(s.load.batches for s in shares)
        needed += max(requests, replies)
    return round(needed)
