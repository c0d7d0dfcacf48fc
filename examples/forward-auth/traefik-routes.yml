http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [undescribed, turnike]
      service: api

  middlewares:
    # A load balancer passes these on, and with them a client could describe its own request.
    undescribed:
      headers:
        customRequestHeaders:
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
    turnike:
      forwardAuth:
        address: http://127.0.0.1:8081/check
        # Keeps a load balancer's X-Forwarded-For. Safe only after `undescribed`.
        trustForwardHeader: true
        # Traefik gives these to the API, which may return them to the client.
        authResponseHeaders: [X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset]

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
