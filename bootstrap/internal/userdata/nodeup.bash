nodeup() {
  local failures=0
  run "$1" | while IFS= read -r line; do
    echo "$line"
    [[ $line != '== All downloads failed'* ]] || ((failures++)) ||
      log 'cannot download nodeup, and keeps trying: check its URLs and digest'
  done
}
