FROM lab-host
COPY aws-host/environment /etc/environment
