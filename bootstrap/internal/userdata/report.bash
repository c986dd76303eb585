report() {
  api "$self" -o /dev/null -X PATCH -H Content-Type:application/merge-patch+json -d "{\"metadata\":{\"annotations\":{\"$annotation\":$1}}}" || :
}
report=report
