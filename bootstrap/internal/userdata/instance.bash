id+=" $(grep -s . /var/lib/cloud/data/instance-id || grep -s ^i- /sys/class/dmi/id/board_asset_tag ||
  grep -s . /sys/class/dmi/id/product_uuid || grep -s . /etc/machine-id || :)"
