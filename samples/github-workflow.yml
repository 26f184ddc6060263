# Copy this to .github/workflows/, and set the repository variable LLMBATCH_SOURCE to where llmbatch
# comes from: git+https://HOST/OWNER/llmbatch@COMMIT, or a path in this repository such as ./vendor/llmbatch.
name: llmbatch

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each run needs the state that the one before it saved.
concurrency: llmbatch

jobs:
  answer:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install llmbatch
        env:
          SOURCE: ${{ vars.LLMBATCH_SOURCE }}
        run: pip install "${SOURCE:?Set the repository variable LLMBATCH_SOURCE}"

      - name: Restore answers, jobs and the ledger
        id: restore
        uses: actions/cache/restore@v4
        with:
          path: .llmbatch
          # A cache entry cannot be replaced, so each run saves its own and restores the newest.
          key: llmbatch-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: llmbatch-

      # The same command resumes an unfinished job. It exits 3 if the time limit comes first.
      - name: Run or resume the job
        timeout-minutes: 53
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          llmbatch run prompts.jsonl -o results.jsonl
          --time-limit 50m --max-error-rate 1% --summary summary.json

      - name: Save them, even when the job failed
        if: always() && steps.restore.outcome == 'success'
        uses: actions/cache/save@v4
        with:
          path: .llmbatch
          key: ${{ steps.restore.outputs.cache-primary-key }}

      - name: Keep the results
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: |
            results.jsonl*
            summary.json
