providers:
  acme:
    host: localhost
    port: 3
