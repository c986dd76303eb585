FROM lab-host
RUN systemctl disable containerd.service \
 && rm -r /etc/systemd/system/containerd.service /etc/containerd \
 && dpkg --purge containerd runc
COPY metal-host/ctr.sh /usr/local/bin/ctr
