# Traefik on port 8080 asks Turnike on 8081 about each request to the API on 3000:
# cd examples/forward-auth && traefik --configfile traefik.yml

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8080
    forwardedHeaders:
      # Your load balancer, if any. From other peers, Traefik drops X-Forwarded-For.
      trustedIPs: [192.0.2.0/24]

providers:
  file:
    filename: traefik-routes.yml
