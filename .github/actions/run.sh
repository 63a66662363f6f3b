#!/usr/bin/env bash
# Install surveygate's locked dependencies outside the workspace, once a job, and run the composite action named by $1.
set -euo pipefail
trap 'echo "::error title=surveygate::Cannot install surveygate. See the log above."; exit 3' ERR  # 1 would mean drift

source_directory=$(cd "$(dirname "$0")/../.." && pwd)
lock_checksum=$(cksum < "$source_directory/requirements.lock")
install_directory="$RUNNER_TEMP/surveygate-${lock_checksum%% *}"
python="$install_directory/venv/bin/python"

if [ ! -e "$install_directory/complete" ]; then
  # uv installs several times faster than pip. -I and --no-config keep the workspace's files out of both.
  "$SURVEYGATE_PYTHON" -I -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --target "$install_directory/tools" --require-hashes -r "$source_directory/requirements-build.lock"
  uv=("$install_directory/tools/bin/uv" --quiet --no-config --no-cache --system-certs)
  "${uv[@]}" venv --no-project --allow-existing --python "$SURVEYGATE_PYTHON" "$install_directory/venv"
  "${uv[@]}" pip install --python "$python" --require-hashes -r "$source_directory/requirements.lock"
  touch "$install_directory/complete"
fi

unset SURVEYGATE_PYTHON
exec "$python" -I "$source_directory/entrypoint.py" "$1"  # exec, so that it receives the signals of a cancellation
