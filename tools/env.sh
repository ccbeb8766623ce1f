# shellcheck shell=bash
# Sourced by the other scripts: where the project is, and where it keeps what it installs.
TOOLS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ARCH=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
export ARCH
export MODELET_CACHE=${MODELET_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/modelet}
export LAB_KUBERNETES=${LAB_KUBERNETES:-1.34}
# These folders hold only what PATH lacked, or had in a form that will not do.
export PATH=$MODELET_CACHE/kubernetes/$LAB_KUBERNETES/bin:$MODELET_CACHE/bin:$PATH:/usr/sbin:/sbin
# With LAB_HELM=3 or 4, only that major version of Helm will do.
[[ -z ${LAB_HELM:-} ]] || PATH=$MODELET_CACHE/helm/$LAB_HELM/bin:$PATH
# ONNX Runtime reports usage to its maker unless this is set before it loads.
export ORT_DISABLE_TELEMETRY=1
export PYTHONPATH=$TOOLS

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}
