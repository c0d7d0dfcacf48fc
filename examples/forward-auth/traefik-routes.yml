http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [turnike]
      service: api

  middlewares:
    turnike:
      forwardAuth:
        address: http://127.0.0.1:8081/check
        # With true, a client behind a load balancer could describe its own request.
        trustForwardHeader: false
        # Traefik gives these to the API, which may return them to the client.
        authResponseHeaders: [X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset]

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
