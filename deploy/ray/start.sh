#!/usr/bin/env bash
# Start a Ray head node that contacts no one and writes no image to disk. Arguments go to `ray start`.
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0
# Even so, Ray would report that reporting is off. No request can be made to this URL.
export RAY_USAGE_STATS_REPORT_URL=disabled:

# Stay on loopback. For several nodes, set this to 1 and pass --node-ip-address.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="${RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER:-0}"

# Ray's own commands authenticate with this token, which is made once.
ray get-auth-token --generate >/dev/null
export RAY_AUTH_TOKEN_PATH="${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}"

# Ray would also probe cloud metadata addresses, unless it finds a cluster config in the home folder.
export DEMUR_CACHE_DIR="${DEMUR_CACHE_DIR:-$HOME/.cache/demur}"
home="$DEMUR_CACHE_DIR/ray-home"
mkdir -p "$home"
echo '{}' >"$home/ray_bootstrap_config.yaml"

# Request bodies pass through Ray's object store, which by default spills to disk.
HOME="$home" exec ray start --head --node-ip-address 127.0.0.1 --metrics-export-port 8080 \
    --system-config '{"automatic_object_spilling_enabled": false}' "$@"
