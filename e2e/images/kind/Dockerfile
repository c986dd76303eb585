FROM lab-base
COPY kind/upstream/kind /kind
COPY kind/upstream/usr/local/bin/entrypoint /usr/local/bin/
COPY kind/upstream/etc/default/kubelet /etc/default/
COPY kind/upstream/etc/systemd/system/kubelet.* /etc/systemd/system/
COPY kind/upstream/etc/systemd/system/kubelet.service.d /etc/systemd/system/kubelet.service.d
COPY kind/load-images.service /etc/systemd/system/
ARG VERSION
RUN chmod +x /usr/local/bin/entrypoint /kind/bin/* \
 && ln -s /lab/kubernetes/kubeadm /lab/kubernetes/kubelet /lab/kubernetes/kubectl /usr/bin \
 && mkdir -p /etc/kubernetes/manifests \
 && echo "$VERSION" >/kind/version \
 && touch /etc/cloud/cloud-init.disabled \
 && systemctl enable kubelet.service load-images.service
ENTRYPOINT ["/bin/sh", "-c", "protect-kernel.sh && exec /usr/local/bin/entrypoint /sbin/init"]
