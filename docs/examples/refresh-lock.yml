# Keeps constraints.txt current. Copy this file to .github/workflows/, and see docs/images.md.
name: Refresh the lock

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

concurrency: refresh-lock

permissions:
  contents: read

env:
  # What pip installs knowngood from: a wheel's address, or git+https://...@COMMIT.
  KNOWNGOOD: ${{ vars.KNOWNGOOD }}
  STACK: vllm-lmcache
  LOCK: constraints.txt
  TARGET: --cuda 13.0 --gpu 9.0

jobs:
  refresh:
    # A vLLM environment needs more disk than the standard hosted runner has free.
    runs-on: ${{ vars.CPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 300
    outputs:
      changed: ${{ steps.refresh.outputs.changed }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "${KNOWNGOOD:?Set the repository variable KNOWNGOOD}"
      - name: Restore the ledger and the facts about wheels
        uses: actions/cache/restore@v4
        with:
          path: |
            ~/.cache/knowngood/ledger.sqlite
            ~/.cache/knowngood/wheels
          key: knowngood-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: knowngood-
      - name: Search
        id: refresh
        run: |
          read -ra flags <<< "$TARGET"
          if [ -f "$LOCK" ]; then flags+=(--previous "$LOCK"); fi
          knowngood bisect "$STACK" "${flags[@]}" --lock "$LOCK" --run-dir run
          if [ ! -f run/summary.md ]; then echo "## Add the first lock" > run/summary.md; fi
          cat run/summary.md >> "$GITHUB_STEP_SUMMARY"
          if [ -n "$(git status --porcelain -- "$LOCK")" ]; then
            echo "changed=true" >> "$GITHUB_OUTPUT"
          fi
          cp "$LOCK" run/new-lock.txt
      - name: Keep the ledger, even from a run that failed
        if: always()
        uses: actions/cache/save@v4
        with:
          path: |
            ~/.cache/knowngood/ledger.sqlite
            ~/.cache/knowngood/wheels
          key: knowngood-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: run
          path: run

  confirm:
    needs: refresh
    if: needs.refresh.outputs.changed && vars.GPU_RUNNER
    runs-on: ${{ vars.GPU_RUNNER }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: run
          path: run
      - run: pip install "$KNOWNGOOD"
      - name: Run every probe on the GPU
        run: |
          read -ra flags <<< "$TARGET"
          knowngood check "$STACK" "${flags[@]}" --constraints run/constraints.txt --require gpu

  propose:
    # The probes ran code from new releases, so only this job may write, and it runs none.
    needs: [refresh, confirm]
    if: >-
      !cancelled() && needs.refresh.result == 'success' && needs.refresh.outputs.changed
      && needs.confirm.result != 'failure'
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    env:
      GH_TOKEN: ${{ github.token }}
      BRANCH: refresh-lock
      CONFIRMED: ${{ needs.confirm.result }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: run
          path: ${{ runner.temp }}/run
      - name: Open or update the pull request
        run: |
          body="$RUNNER_TEMP/run/summary.md"
          title="Lock: $(head -n 1 "$body" | cut -c 4-200)"
          if [ "$CONFIRMED" = success ]; then
            printf '\nEvery probe then passed on a GPU runner.\n' >> "$body"
          else
            printf '\nNothing was run on a GPU.\n' >> "$body"
          fi
          git switch -C "$BRANCH"
          cp "$RUNNER_TEMP/run/new-lock.txt" "$LOCK"
          git add -- "$LOCK"
          git -c user.name='github-actions[bot]' \
            -c user.email='github-actions[bot]@users.noreply.github.com' commit -m "$title"
          git push --force origin "$BRANCH"
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr edit "$BRANCH" --title "$title" --body-file "$body"
          else
            gh pr create --head "$BRANCH" --title "$title" --body-file "$body"
          fi
