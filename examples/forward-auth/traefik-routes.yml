http:
  routers:
    options:
      rule: Method(`OPTIONS`)
      priority: 3
      middlewares: [undescribed, no-upgrade, turnike-with-body]
      service: api
    h2c:
      rule: HeaderRegexp(`Upgrade`, `(?i)h2c`)
      priority: 2
      middlewares: [undescribed, no-upgrade, turnike]
      service: api
    api:
      rule: PathPrefix(`/`)
      priority: 1
      middlewares: [undescribed, turnike]
      service: api

  middlewares:
    # A load balancer passes these on, and with them a client could describe its own request.
    undescribed:
      headers:
        customRequestHeaders:
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Forwarded-Uri: ""
          # Some frameworks would route by these, in place of the path that was checked.
          X-Original-URL: ""
          X-Rewrite-URL: ""
    # After an upgrade to h2c, requests would pass unchecked.
    no-upgrade:
      headers:
        customRequestHeaders:
          Upgrade: ""
    turnike:
      forwardAuth: &check
        address: http://127.0.0.1:8081/check
        # Keeps a load balancer's X-Forwarded-For. Safe only after `undescribed`.
        trustForwardHeader: true
        # Traefik gives these to the API, which may return them to the client.
        authResponseHeaders: [X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset]
    # A request with a body is no CORS preflight. This needs Traefik 3.3.
    turnike-with-body:
      forwardAuth:
        <<: *check
        forwardBody: true
        maxBodySize: 65536

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
