# A node and a gateway on every client, from the programs that `make install` put there. See aenv-deploy(7).
#   nomad var put nomad/jobs/aenv AENV_API_KEY=- AENV_ETCD_CA=FILE AENV_ETCD_CERT=FILE AENV_ETCD_KEY=FILE <key
#   nomad job run -var etcd=https://etcd.example:2379 -var repository=s3://BUCKET/aenv aenv.nomad.hcl

variable "etcd" {
  description = "URL[,URL...]"
  type        = string
}

variable "repository" {
  description = "dir:PATH, s3://BUCKET/PREFIX or docker://HOST/PATH"
  type        = string
}

variable "prefix" {
  description = "Where aenv is installed"
  default     = "/usr/local"
}

variable "state_dir" {
  description = "It holds the node's identity and its sandboxes, so it is not the allocation's"
  default     = "/var/lib/aenv"
}

variable "memory_mb" {
  description = "What Nomad allows aenv-api. Under cgroup v2 the guests are not counted in it"
  default     = 2048
}

variable "gateway_port" {
  default = 8080
}

locals {
  # Each item of the job's variable becomes an environment variable.
  secrets = <<-END
    {{ with nomadVar "nomad/jobs/aenv" }}{{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
    {{ end }}{{ end }}
  END
}

job "aenv" {
  type = "system"

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  # One at a time, so that there is somewhere to drain to.
  update {
    max_parallel = 1
    stagger      = "8m"
  }

  group "node" {
    network {
      port "api" {}
      port "cluster" {}
    }

    service {
      name     = "aenv-node"
      provider = "nomad"
      port     = "api"

      # Not /ready, which needs etcd, so that an outage of etcd does not hold up or hasten an update.
      check {
        name      = "listening"
        type      = "tcp"
        interval  = "5s"
        timeout   = "3s"
        on_update = "require_healthy"
      }
    }

    restart {
      mode  = "delay"
      delay = "5s"
    }

    task "aenv-api" {
      driver = "raw_exec"
      # Longer than --stop-timeout. The client's max_kill_timeout must allow it.
      kill_timeout = "420s"
      kill_signal  = "SIGTERM"

      config {
        command = "${var.prefix}/bin/aenv-api"
        args = [
          "--listen", "${NOMAD_ADDR_api}", "--cluster-listen", "${NOMAD_ADDR_cluster}",
          "--drain-on-stop", "--stop-timeout", "5m",
        ]
      }

      env {
        AENV_ETCD       = var.etcd
        AENV_REPOSITORY = var.repository
        AENV_STATE_DIR  = var.state_dir
      }

      template {
        data        = local.secrets
        destination = "secrets/env"
        env         = true
        # Otherwise a change would restart every node at once.
        change_mode = "noop"
      }

      resources {
        cpu    = 500
        memory = var.memory_mb
      }
    }
  }

  group "gateway" {
    network {
      port "http" {
        static = var.gateway_port
      }
    }

    service {
      name     = "aenv-gateway"
      provider = "nomad"
      port     = "http"

      check {
        name     = "listening"
        type     = "tcp"
        interval = "5s"
        timeout  = "3s"
      }
    }

    restart {
      mode  = "delay"
      delay = "5s"
    }

    task "aenv-gateway" {
      driver       = "raw_exec"
      kill_timeout = "30s"
      kill_signal  = "SIGTERM"

      config {
        command = "${var.prefix}/bin/aenv-gateway"
        args    = ["--listen", "${NOMAD_ADDR_http}"]
      }

      env {
        AENV_ETCD      = var.etcd
        AENV_STATE_DIR = "${NOMAD_TASK_DIR}/state"
      }

      template {
        data        = local.secrets
        destination = "secrets/env"
        env         = true
        change_mode = "noop"
      }

      resources {
        cpu    = 200
        memory = 512
      }
    }
  }
}
