# shellcheck shell=bash disable=SC2034
# What the scripts that run outside the lab share. They run in the root of the checkout.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/capkops-lab
lab_name=${LAB:-default}
# This directory is /lab inside the lab.
state=$cache/labs/$lab_name

fail() {
  echo "$*" >&2
  exit 1
}

[[ $lab_name =~ ^[a-z0-9-]+$ ]] || fail "LAB is '$lab_name': use lower-case letters, digits and dashes"
[[ $(uname) == Linux && $EUID == 0 ]] || fail "The lab needs root on Linux, to make its namespaces: see docs/development/lab.md"
