name: surveygate application
description: Run the application on both sides of a change, and fail when its surveys drift

inputs:
  config:
    description: The config file, relative to the workspace
    default: surveygate.toml
  user-prompts:
    description: A file or directory of user prompts, relative to the workspace. Overrides the config
  psi-threshold:
    description: Overrides psi_threshold
  max-drifted:
    description: Overrides max_drifted
  max-prompts:
    description: Overrides max_prompts
  concurrency:
    description: Maximum concurrent requests. Set 1 for a server that handles them serially
  openai-api-key:
    description: The key for openai/ models
  anthropic-api-key:
    description: The key for anthropic/ models
  github-token:
    description: Reads the base, and posts the comment and the commit status
    default: ${{ github.token }}
  comment:
    description: Whether to comment on the pull request
    default: "true"
  pull-request:
    description: For manual runs, a pull request to check and comment on
  base-ref:
    description: For manual runs, the base. Defaults to the merge base with the default branch
  head-ref:
    description: For manual runs, the head. It must be the commit that is checked out
  explain:
    description: After a failure, attribute it to an edit
    default: "true"
  force:
    description: Compare even if nothing changed
    default: "false"
  replay:
    description: A log of production's calls, relative to the workspace. Its replies are then the old side
  source:
    description: With replay, the source that wrote the log, if the config has several

outputs:
  verdict:
    description: pass, fail, skipped or error
    value: ${{ steps.surveygate.outputs.verdict }}
  drifted:
    description: How many features drifted, summed over the comparisons
    value: ${{ steps.surveygate.outputs.drifted }}
  calls:
    description: How many replies this run paid for
    value: ${{ steps.surveygate.outputs.calls }}
  report-json:
    description: The JSON report's path, relative to the workspace
    value: ${{ steps.surveygate.outputs.report-json }}
  report-html:
    description: The HTML report's path, relative to the workspace. Empty when nothing changed
    value: ${{ steps.surveygate.outputs.report-html }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        update-environment: false  # the application keeps its own PATH and Python

    - id: surveygate
      shell: bash
      run: exec bash "$GITHUB_ACTION_PATH/../run.sh" application
      env:
        SURVEYGATE_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_USER_PROMPTS: ${{ inputs.user-prompts }}
        INPUT_PSI_THRESHOLD: ${{ inputs.psi-threshold }}
        INPUT_MAX_DRIFTED: ${{ inputs.max-drifted }}
        INPUT_MAX_PROMPTS: ${{ inputs.max-prompts }}
        INPUT_CONCURRENCY: ${{ inputs.concurrency }}
        INPUT_OPENAI_API_KEY: ${{ inputs.openai-api-key }}
        INPUT_ANTHROPIC_API_KEY: ${{ inputs.anthropic-api-key }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_PULL_REQUEST: ${{ inputs.pull-request }}
        INPUT_BASE_REF: ${{ inputs.base-ref }}
        INPUT_HEAD_REF: ${{ inputs.head-ref }}
        INPUT_EXPLAIN: ${{ inputs.explain }}
        INPUT_FORCE: ${{ inputs.force }}
        INPUT_REPLAY: ${{ inputs.replay }}
        INPUT_SOURCE: ${{ inputs.source }}
