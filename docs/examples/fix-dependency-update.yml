# When a bot's dependency update fails the tests, holds the culprit back and keeps the rest.
# Copy this file to .github/workflows/, and see docs/fix.md.
name: Tests

on: pull_request

permissions:
  contents: read

env:
  TESTS: uv run pytest

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx install uv
      - run: bash -c "$TESTS"

  hunt:
    needs: test
    if: >-
      failure() && (github.actor == 'dependabot[bot]' || github.actor == 'renovate[bot]')
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          # The commit before the bot's is the good end.
          fetch-depth: 2
          persist-credentials: false
      # Name your copy of knowngood's repository, and a commit of it.
      - uses: your-org/knowngood@main
        with:
          command: ${{ env.TESTS }}
          good: HEAD~1
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: knowngood
          path: ${{ runner.temp }}/knowngood

  push:
    # The tests ran code from new releases, so only this job may write, and it runs none.
    needs: hunt
    if: ${{ !cancelled() && needs.hunt.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    env:
      # GitHub starts no workflow for a commit that its own token pushes.
      GH_TOKEN: ${{ secrets.PULL_REQUEST_TOKEN || github.token }}
      BRANCH: ${{ github.head_ref }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          token: ${{ env.GH_TOKEN }}
      - uses: actions/download-artifact@v4
        with:
          name: knowngood
          path: ${{ runner.temp }}/knowngood
      - name: Push the fixed lock, and say why
        run: |
          run="$RUNNER_TEMP/knowngood"
          git apply --include '*.lock' --include '*pyproject.toml' \
            --include '*.txt' --include '*.in' "$run/fix.patch"
          git -c user.name='github-actions[bot]' \
            -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --all -m "Hold back what breaks the tests"
          git push origin "HEAD:refs/heads/$BRANCH"
          gh pr comment "$BRANCH" --body-file "$run/fix.md"
