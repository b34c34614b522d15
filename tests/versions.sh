#!/usr/bin/env bash
# Runs the tests on the oldest and the newest supported versions, and with only some HTTP clients installed.
# Needs uv, and micromamba for the two Pythons. Name environments as arguments to run only those.
set -euo pipefail
cd "$(dirname "$0")/.."

uv=${UV:-uv}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tokenpace/pythons
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
library=(tests/core tests/wire tests/library)

# create NAME PYTHON_SPEC
create() {
    local home=$cache/${2//[^a-z0-9.]/}
    if [ ! -x "$home/bin/python" ]; then
        micromamba create --quiet --yes --prefix "$home" --override-channels --channel conda-forge "$2"
    fi
    export VIRTUAL_ENV=$scratch/$1
    "$uv" venv --quiet --python "$home/bin/python" "$VIRTUAL_ENV"
}

add() { "$uv" pip install --quiet --compile-bytecode "$@"; }

check() {
    add --group runner
    "$VIRTUAL_ENV/bin/python" --version
    "$uv" pip freeze --quiet | grep -E '^(opentelemetry-sdk|wrapt|openai|httpx2?|aiohttp|urllib3|websockets)==' | xargs
    "$VIRTUAL_ENV/bin/pytest" --quiet --numprocesses 4 --dist worksteal "$@"
}

lacks() {
    for module in "$@"; do
        "$VIRTUAL_ENV/bin/python" -c "import importlib.util as u; assert not u.find_spec('$module'), 'has $module'"
    done
}

oldest() {
    create oldest python=3.10
    add --resolution lowest-direct '.[cli]' 'aiohttp>=3.9' 'requests>=2.28' 'urllib3>=1.26.18' 'websockets>=14.1'
    check "${library[@]}" tests/cli
}

newest() {
    create newest python
    add . openai httpx httpx2 aiohttp requests trio websockets
    check "${library[@]}"
}

only-httpx() {
    create only-httpx python
    add . 'openai>=2,<3'
    lacks httpx2 aiohttp
    check tests/library -m 'not clocked'
}

only-httpx2() {
    create only-httpx2 python
    add . 'openai>=3'
    lacks httpx aiohttp
    check tests/library -m 'not clocked'
}

neither() {
    create neither python
    add .
    lacks httpx httpx2 aiohttp
    check tests/library -m 'not clocked'
}

forks() {
    create forks python
    add . --group forks
    check tests/clients/test_forks.py
}

[ $# -gt 0 ] || set -- oldest newest only-httpx only-httpx2 neither forks
for environment in "$@"; do
    echo "== $environment"
    "$environment"
done
