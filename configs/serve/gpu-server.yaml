# One machine with a GPU and about 16 cores, reached over the network. The token file must exist.
#   weedscout serve --config configs/serve/gpu-server.yaml
proxy_location: HeadOnly
http_options:
  host: 0.0.0.0
  port: 8000
logging_config: { log_level: WARNING, enable_access_log: false }
applications:
  - name: weedscout
    route_prefix: /
    import_path: weedscout.ray_app.app:build
    args:
      storage: /var/lib/weedscout
      token_file: /etc/weedscout/token
      # root: /srv/flights
      # allow_feeds: ["rtsp://10.0.0.0/24"]
      # allow_listen: ["rtmp://0.0.0.0:1935-1950", "udp://0.0.0.0:14550-14565"]
      models: [default]
      max_feeds: 16
      # A share of the GPU is only bookkeeping. Each replica needs memory for its CUDA context and a few frames.
      detectors: { max_replicas: 4, at_once: 2, num_gpus: 0.25, num_cpus: 0.5 }
      decoders: { min_replicas: 2, max_replicas: 6, at_once: 3, num_cpus: 1 }
      mappers: { max_replicas: 3, at_once: 1, num_cpus: 0.5 }
      feeds: { min_replicas: 2, max_replicas: 8, at_once: 2, num_cpus: 0.5 }
