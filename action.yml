name: surveygate
description: Fail a pull request when its prompt or model change makes the generated surveys drift
branding:
  icon: bar-chart-2
  color: blue

inputs:
  config:
    description: The config file, relative to the workspace
    default: surveygate.toml
  system-prompts:
    description: Sources to watch, one per line, relative to the workspace. Overrides the config
  user-prompts:
    description: A file or directory of user prompts, relative to the workspace. Overrides the config
  model:
    description: provider/name. Used only where the config has no model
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
    description: For manual runs, a pull request to read as data and comment on
  base-ref:
    description: For manual runs, the base. Defaults to the merge base with the default branch
  head-ref:
    description: For manual runs, the head. Defaults to the checkout
  base-model:
    description: For manual runs, the base's model
  head-model:
    description: For manual runs, the head's model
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
  drifted:
    description: How many features drifted, summed over the comparisons
  calls:
    description: How many replies this run paid for
  report-json:
    description: The JSON report's path, relative to the workspace
  report-html:
    description: The HTML report's path, relative to the workspace. Empty when nothing changed

runs:
  using: docker
  image: Dockerfile
