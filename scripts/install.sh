#!/bin/sh
# Installs the project into .venv at the versions in constraints.txt. The optional argument lists extras: dev,benchmarks.
# uv, installed into .uv by any python3, finds or downloads the Python version in .python-version.
set -eu
cd "$(dirname "$0")/.."

[ -x .uv/bin/uv ] || { python3 -m venv --clear .uv && .uv/bin/pip install -q uv; }
.uv/bin/uv venv -q --allow-existing --seed .venv
.uv/bin/uv pip install -q --python .venv -c constraints.txt -e ".${1:+[$1]}"
