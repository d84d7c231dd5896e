#!/usr/bin/env bash
# Build the Dockerfile with no Docker engine or registry, run its command as its user, and get a prediction.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
chmod 755 "$work"
buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker  # the OCI format has no health check
trap 'kill "${server:-}" 2>/dev/null || true; wait; rm -rf --one-file-system "$work"' EXIT

base=$("${buildah[@]}" from scratch)
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm \
    "$("${buildah[@]}" mount "$base")" ${mirror:+"$mirror"} >/dev/null
"${buildah[@]}" run "$base" -- /bin/sh -c '/bin/rm -rf /var/cache/apt/archives/*.deb /var/lib/apt/lists/*'
"${buildah[@]}" config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
"${buildah[@]}" commit --quiet --rm "$base" demur-base

# pip inside the build gets this machine's certificates and any folder of wheels.
printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\nfind-links = %s\n' "${PIP_FIND_LINKS:-}" >"$work/pip.conf"
mounts=(--volume /etc/ssl/certs:/etc/ssl/certs:ro --volume "$work/pip.conf:/etc/pip.conf:ro")
[[ -d ${PIP_FIND_LINKS:-} ]] && mounts+=(--volume "$PIP_FIND_LINKS:$PIP_FIND_LINKS:ro")
"${buildah[@]}" build "${mounts[@]}" --tag demur --target "${TARGET:-serving}" \
    --build-arg BASE_IMAGE=localhost/demur-base --build-arg TORCH_INDEX_URL="${TORCH_INDEX_URL:-}" .

config() { "${buildah[@]}" inspect --type image --format "$1" demur; }
read -ra command <<<"$(config '{{range .Docker.Config.Entrypoint}}{{.}} {{end}}{{range .Docker.Config.Cmd}}{{.}} {{end}}')"
container=$("${buildah[@]}" from demur)
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
inside=("${buildah[@]}" run --cap-drop ALL --env DEMUR_HOST=127.0.0.1 --env DEMUR_PORT="$port" "$container" --)

[[ $("${inside[@]}" id -u) == 10001 ]]
"${inside[@]}" "${command[@]}" &
server=$!
curl --silent --fail --retry 120 --retry-delay 1 --retry-connrefused --form file=@examples/clear.png \
    "http://127.0.0.1:$port/predict" | grep '"label":"7".*"abstain":false'
"${inside[@]}" sh -c "$(config '{{index .Docker.Config.Healthcheck.Test 1}}')"
"${inside[@]}" python -c 'import demur.reports, demur.calibration.measuring, demur.compiling.quantise, demur.compiling.adopting, demur.review.database, demur.images.dicom, demur.hospital.sender'
echo "Unpacked, it takes $(du -sx --block-size=1MB "$("${buildah[@]}" mount "$container")" | cut -f1) MB."
echo "The image builds, serves as a non-root user and passes its health check."
