# /etc/systemone/config.yaml, which systemone.service reads. See docs/reference/configuration.md.
bundle: /srv/systemone/bundle
data_dir: /var/lib/systemone
server:
  # Make a key before you open this to a network: 0.0.0.0 is every interface.
  host: 127.0.0.1
  port: 8000
  # Add your proxy's address if it is on another machine.
  trusted_proxies: [127.0.0.1, "::1"]
  # ssl_certfile: /etc/systemone/tls/fullchain.pem
  # ssl_keyfile: /etc/systemone/tls/key.pem
