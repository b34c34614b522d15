#!/usr/bin/env bash
# Installs what the stack tests run. Needs Go, npm, and Debian's apt.
# Each build is kept under a hash of its module, so a second run takes no time.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tokenpace/stack
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$cache/bin"

# Builds a package of the module in one of the folders here. Further arguments go to `go build`.
build() {
    local name=$1 module=$2 package=$3 built
    shift 3
    built=$cache/$name-$(cat "$here/$module"/* | sha256sum | cut -c1-16)
    if [ ! -x "$built" ]; then
        echo "Building $name, which takes some minutes the first time"
        cp -r "$here/$module" "$scratch/$name"
        (cd "$scratch/$name" && CGO_ENABLED=0 go build -mod=mod -ldflags=-w "$@" -o "$built.part" "$package")
        mv "$built.part" "$built"
    fi
    ln -sf "$built" "$cache/bin/$name"
}

# Grafana's Apache-licensed packages, without the peers that only draw.
install_grafana_packages() {
    local built
    built=$cache/grafana-$(sha256sum < "$here/grafana/package.json" | cut -c1-16)
    if [ ! -d "$built" ]; then
        mkdir -p "$built.part"
        cp "$here/grafana/package.json" "$built.part"
        npm install --prefix "$built.part" --legacy-peer-deps --ignore-scripts --no-audit --no-fund
        mv "$built.part" "$built"
    fi
    ln -sfn "$built/node_modules" "$cache/node_modules"
}

"$here/../apt-install.sh" prometheus prometheus-alertmanager
install_grafana_packages
build collector collector .
build jaeger jaeger github.com/jaegertracing/jaeger/cmd/jaeger
# Service discovery brings in every cloud's SDK, and the tests use none of it.
build prometheus3 prometheus github.com/prometheus/prometheus/cmd/prometheus -tags remove_all_sd
build promtool3 prometheus github.com/prometheus/prometheus/cmd/promtool -tags remove_all_sd
