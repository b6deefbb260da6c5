name: knowngood
description: Find the release that broke a dependency update, and hold it back in the lock.

inputs:
  command:
    description: The shell command that fails, such as `uv run pytest`.
    required: true
  good:
    description: The state in which it passes. By default, the pull request's base.
    default: ${{ github.event.pull_request.base.sha }}
  bad:
    description: The state in which it fails. By default, the commit that is checked out.
    default: HEAD
  flags:
    description: More flags for `knowngood bisect`, such as `--build-missing`.
    default: ""
  working-directory:
    description: The project's folder.
    default: .

outputs:
  folder:
    description: The run folder. It holds `fix.md`, a comment, and `fix.patch`, the lock's change.
    value: ${{ runner.temp }}/knowngood

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      id: python
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install knowngood, apart from the project's Python
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/knowngood-tool"
        "$RUNNER_TEMP/knowngood-tool/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Hunt, and apply the fix
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        COMMAND: ${{ inputs.command }}
        GOOD: ${{ inputs.good }}
        BAD: ${{ inputs.bad }}
        FLAGS: ${{ inputs.flags }}
      run: |
        : "${GOOD:?Outside a pull request, set the input good}"
        # A checkout has only one commit by default.
        if [[ "$GOOD" =~ ^[0-9a-f]{40}$ ]] && ! git cat-file -e "$GOOD" 2> /dev/null; then
          git fetch --depth 1 origin "$GOOD"
        fi
        read -ra flags <<< "$FLAGS"
        run="$RUNNER_TEMP/knowngood"
        "$RUNNER_TEMP/knowngood-tool/bin/knowngood" bisect --good "$GOOD" --bad "$BAD" --apply \
          --run-dir "$run" "${flags[@]}" -- bash -c "$COMMAND"
        git diff > "$run/fix.patch"
        cat "$run/fix.md" >> "$GITHUB_STEP_SUMMARY"
