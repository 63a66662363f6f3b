name: surveygate select-commit
description: Choose the commit to check out before the application is installed, so that no step runs a fork's code

inputs:
  github-token:
    description: Reads the repository's branches and pull requests
    default: ${{ github.token }}
  pull-request:
    description: For manual runs, the pull request to check
  head-ref:
    description: For manual runs, the head. Defaults to the run's own commit

outputs:
  ref:
    description: The ref input for actions/checkout. The default branch if head is not trusted
    value: ${{ steps.surveygate.outputs.ref }}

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
      run: exec bash "$GITHUB_ACTION_PATH/../run.sh" select-commit
      env:
        SURVEYGATE_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_PULL_REQUEST: ${{ inputs.pull-request }}
        INPUT_HEAD_REF: ${{ inputs.head-ref }}
