# shellcheck shell=bash
# What image.sh and release.sh share. They run in the root of the checkout.

GOFLAGS=$(hack/goflags.sh)
export GOTOOLCHAIN=go1.27.3 CGO_ENABLED=0 GOFLAGS
export IMAGE=${IMAGE:-ghcr.io/capkops/capkops-manager}

# shellcheck disable=SC2034 # The scripts that source this one use it.
agent_image=$IMAGE-agent
version_package=github.com/capkops/capkops/internal/version

fail() {
  echo "$*" >&2
  exit 1
}

# build COMMAND OS/ARCH VERSION [LDFLAGS] prints the path of the program. Keeping it there spares the next link.
build() {
  local out=bin/$2/$1
  GOOS=${2%/*} GOARCH=${2#*/} hack/progress.sh "Building $1 for $2" \
    go build -ldflags "-s -w -X $version_package.Version=$3 ${4:-}" -o "$out" "./cmd/$1" >&2 || exit
  echo "$out"
}
