if ! did "$id"; then
  [[ ! -e /etc/capkops/finish.sh ]] || systemctl stop capkops-bootstrap || :
  mkdir -p /etc/capkops
  rm -f $steps /etc/capkops/finish.sh /run/cluster-api/bootstrap-success.complete
  mark "$id"
elif did everything; then
  echo 'capkops: the first boot is already complete'
  exit
fi
