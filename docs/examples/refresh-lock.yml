# Keeps the `image` folder, which your Dockerfile installs, on the newest releases that work.
# Copy this file to .github/workflows/, and see docs/pipeline.md.
name: Refresh the lock

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

concurrency: refresh-lock

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # What pip installs knowngood from: a wheel's address, or git+https://...@COMMIT.
  KNOWNGOOD: ${{ vars.KNOWNGOOD }}
  STACK: vllm-lmcache
  # For the search and the check alike. Add --deployment FILE for your own model and flags.
  TARGET: --cuda 13.0 --gpu 9.0
  # For the search alone, such as --with vllm<0.30.
  SEARCH: ""
  IMAGE: image

jobs:
  search:
    # A vLLM environment needs more disk than the standard hosted runner has free.
    runs-on: ${{ vars.CPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 300
    outputs:
      changed: ${{ steps.search.outputs.changed }}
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
        id: search
        run: |
          read -ra flags <<< "$TARGET $SEARCH"
          if [ -f "$IMAGE/constraints.txt" ]; then
            knowngood bisect "$STACK" "${flags[@]}" --previous "$IMAGE/constraints.txt" --run-dir run
            changes=$(python -c 'import json; print(len(json.load(open("run/result.json"))["changes"]))')
          else
            knowngood bisect "$STACK" "${flags[@]}" --run-dir run
            echo "## Add the first lock" > run/summary.md
            changes=1
          fi
          if [ "$changes" != 0 ]; then echo "changed=true" >> "$GITHUB_OUTPUT"; fi
      - name: Try a rolling upgrade from the current lock
        # Its answer is advice for the rollout, so nothing here holds up the pull request.
        if: steps.search.outputs.changed
        run: |
          [ -f "$IMAGE/constraints.txt" ] || exit 0
          read -ra flags <<< "$TARGET"
          timeout 1h knowngood check "$STACK" "${flags[@]}" --probe upgrade --run-dir upgrade \
            --constraints run/image/constraints.txt --previous "$IMAGE/constraints.txt" || true
          echo >> run/summary.md
          cat upgrade/summary.md >> run/summary.md ||
            echo "A rolling upgrade was not tried: the workflow's log says why." >> run/summary.md
      - name: Show what was found, with or without a pull request
        if: always()
        run: if [ -f run/summary.md ]; then cat run/summary.md >> "$GITHUB_STEP_SUMMARY"; fi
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
          include-hidden-files: true

  confirm:
    needs: search
    if: needs.search.outputs.changed && vars.GPU_RUNNER
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 120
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
      - name: Run every probe on the GPU, and write that into the lock
        run: |
          read -ra flags <<< "$TARGET"
          knowngood check "$STACK" "${flags[@]}" --constraints run/image/constraints.txt \
            --require gpu --record --run-dir confirmed
          cp run/image/constraints.txt confirmed/constraints.txt
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: confirmed
          path: confirmed

  propose:
    # The probes ran code from new releases, so only this job may write, and it runs none.
    needs: [search, confirm]
    if: >-
      !cancelled() && needs.search.result == 'success'
      && (needs.confirm.result == 'success' || needs.confirm.result == 'skipped')
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    env:
      # GitHub starts no workflow for a pull request that its own token opens.
      GH_TOKEN: ${{ secrets.PULL_REQUEST_TOKEN || github.token }}
      BRANCH: refresh-lock
    steps:
      - uses: actions/checkout@v4
        with:
          token: ${{ env.GH_TOKEN }}
      - name: Close a pull request that the search no longer stands behind
        if: ${{ !needs.search.outputs.changed }}
        run: |
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr close "$BRANCH" --comment "The latest search keeps the current lock."
          fi
      - if: needs.search.outputs.changed
        uses: actions/download-artifact@v4
        with:
          name: run
          path: ${{ runner.temp }}/run
      - if: needs.confirm.result == 'success'
        uses: actions/download-artifact@v4
        with:
          name: confirmed
          path: ${{ runner.temp }}/confirmed
      - name: Open or update the pull request
        if: needs.search.outputs.changed
        run: |
          new="$RUNNER_TEMP/run/image" body="$RUNNER_TEMP/run/summary.md"
          title="Lock: $(head -n 1 "$body" | cut -c 4-200)"
          if [ -d "$RUNNER_TEMP/confirmed" ]; then
            cp "$RUNNER_TEMP/confirmed/constraints.txt" "$new/constraints.txt"
            { echo; cat "$RUNNER_TEMP/confirmed/summary.md"; } >> "$body"
          fi
          on_gpu() { grep -qs '^# evidence: gpu' "$1/constraints.txt"; }
          if on_gpu "$IMAGE" && ! on_gpu "$new"; then
            echo "::error::The current lock passed on a GPU, and the new one has not. Set GPU_RUNNER."
            exit 1
          fi
          git switch -C "$BRANCH"
          rm -rf -- "$IMAGE"
          cp -r "$new" "$IMAGE"
          git add --all --force -- "$IMAGE"
          git -c user.name='github-actions[bot]' \
            -c user.email='github-actions[bot]@users.noreply.github.com' commit -m "$title"
          # A branch that already holds this lock keeps its reviews, and any commits added to it.
          if ! { git fetch origin "$BRANCH" && git diff --quiet FETCH_HEAD -- "$IMAGE"; }; then
            git push --force origin "$BRANCH"
          fi
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr edit "$BRANCH" --title "$title" --body-file "$body"
          else
            gh pr create --head "$BRANCH" --title "$title" --body-file "$body"
          fi
