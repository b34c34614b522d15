#!/usr/bin/env bash
# Installs those of the Debian packages named that are missing, and starts none of their servers.
set -euo pipefail

missing=()
for package in "$@"; do
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2> /dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0
if [ "$(id -u)" -ne 0 ]; then
    echo "Install these Debian packages, or run this as root: ${missing[*]}" >&2
    exit 1
fi

# Debian starts a server as it installs it, listening on every address. A policy that answers 101 forbids that.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' > "$policy"
    chmod +x "$policy"
fi
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
if [ -d /run/systemd/system ]; then
    for package in "${missing[@]}"; do
        systemctl disable --now "$package" 2> /dev/null || true # Not every package has a service.
    done
fi
