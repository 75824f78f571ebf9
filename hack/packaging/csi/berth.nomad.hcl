# Makes the Berth agent of each node a CSI plugin of Nomad. The agent runs beside
# Nomad, with `serve: {csi: /run/berth/csi.sock}`. This task only points Nomad at
# it, so stopping the job disturbs no volume. It needs the raw_exec driver.

variable "data_dir" {
  description = "The data_dir of the Nomad clients."
  default     = "/opt/nomad/data"
}

variable "socket" {
  description = "The serve.csi of the Berth agents."
  default     = "/run/berth/csi.sock"
}

job "berth" {
  type = "system"

  group "berth" {
    task "link" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-ec", "ln -sfn \"$0\" \"$(echo \"$CSI_ENDPOINT\" | sed s,^unix://,,)\"; exec sleep infinity", var.socket]
      }

      csi_plugin {
        id   = "berth"
        type = "monolith"
        # The agent has no mounts of a container, so it needs the node's own paths.
        stage_publish_base_dir = "${var.data_dir}/client/csi/monolith/berth"
        health_timeout         = "2m"
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
