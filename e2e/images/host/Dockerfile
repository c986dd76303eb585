FROM lab-base
COPY host/boot.sh /usr/local/sbin/
COPY host/cloud.cfg /etc/cloud/cloud.cfg.d/90-lab.cfg
VOLUME /var
ENTRYPOINT ["/usr/local/sbin/boot.sh"]
